# Muon updates the weights between the first and last layers. AdamW updates the other parameters, with the same
# weight_decay, and with lr multiplied by adamw_share if that is set.
name: muon
lr: 0.01
momentum: 0.9
weight_decay: 0.01
betas: [0.8, 0.9]
adamw_share: null
