# @package _global_
# A custom model. Settings added under model, such as +model.width=64, are passed to it as keyword arguments.
model:
  _target_: null # its import path, such as nets.LeNet
  normalize: standardize
optimizer:
  lr: 0.003
  weight_decay: 0.01
trainer:
  epochs: 5
  batch_size: 128
  warmup: 0.1
