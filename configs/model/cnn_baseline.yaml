# @package _global_
# A conventional CNN with Adam and no augmentation, which the data never adjusts: the control for an experiment.
model:
  architecture: cnn
  normalize: standardize
  crop: 0
  fixed_first: false
  widths: [16, 32]
  kernels: [3, 3]
  strides: []
  pools: [2, 2]
  average: false
  hidden: [128]
  activation: relu
  dropout: 0.0
  init: default
optimizer:
  name: adam
  lr: 0.003
trainer:
  epochs: 3
  batch_size: 128
  auto_adjust: false
