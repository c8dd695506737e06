# @package _global_
# The shortest training of the sigmoid network to 97%.
defaults:
  - override /model: mlp

data:
  val_size: 0
  augment: {rotate: 0, scale: 0, shift: 0}
optimizer:
  lr: 0.06
trainer:
  epochs: 3.5
  batch_size: 384
  warmup: 0.1
  label_smoothing: 0.1
