# @package _global_
# The highest accuracy of the 784-50-100-10 sigmoid network: long training with augmentation.
defaults:
  - override /model: mlp

data:
  val_size: 0
  augment: {rotate: 8, shear: 5, scale: 0.08, shift: 0.03, bend: 0.015}
optimizer:
  lr: 0.02
  weight_decay: 0.03
  betas: [0.9, 0.95]
trainer:
  epochs: 140
  label_smoothing: 0.0
