# Any torch.optim class, such as optimizer.name=RMSprop. A null setting uses that class's default.
name: Adam
lr: null
momentum: null
weight_decay: null
betas: null
adamw_share: null
