# @package _global_
# The 784-50-100-10 sigmoid network.
model:
  architecture: dense
  normalize: center
  hidden: [50, 100]
  activation: sigmoid
  bias: true
  dropout: 0.0
  init: default
data:
  augment: {rotate: 6, scale: 0.06, shift: 0.03}
optimizer:
  lr: 0.04
  weight_decay: 0.1
  betas: [0.8, 0.95]
trainer:
  epochs: 11
  batch_size: 512
  label_smoothing: 0.05
