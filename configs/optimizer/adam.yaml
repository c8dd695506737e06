name: adam
lr: 0.001
momentum: null
weight_decay: 0.0
betas: [0.9, 0.999]
adamw_share: null
