name: adamw
lr: 0.003
momentum: null
weight_decay: 0.01
betas: [0.9, 0.999]
adamw_share: null
