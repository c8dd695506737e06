# @package _global_
# The network of experiment=cnn_best. Its last feature map has a receptive field of 22x22 pixels.
defaults:
  - cnn
  - _self_

model:
  fixed_first: false
  widths: [32, 48, 64, 96, 128]
  kernels: [5]
  strides: []
  pools: [2]
  average: true
  hidden: []
data:
  augment: {drawn: 0.066}
optimizer:
  lr: 0.016
  momentum: 0.9
  weight_decay: 0.04
  adamw_share: 0.5
trainer:
  batch_size: 240
  label_smoothing: 0.1
