# @package _global_
model:
  architecture: cnn
  normalize: center
  # crop and fixed_first reduce computation on handwriting with an empty margin. For other data they are disabled,
  # unless set explicitly.
  crop: 1 # pixels removed from each side
  fixed_first: true # the first convolution is a frozen whitening layer, computed from the training images
  widths: [16, 32, 64] # channels of each convolution. On a CPU, batch norm is slow unless they are multiples of 16
  kernels: [4] # 3 for the remaining convolutions
  strides: [2] # 1 for the remaining convolutions
  pools: [1, 2] # max-pooling sizes; 1 (no pooling) for the remaining convolutions
  average: false # true: global average pooling of the last feature map; false: flatten it
  hidden: [128]
  activation: gelu
  dropout: 0.0 # applied to the input of the last layer
  init: default
data:
  augment: {rotate: 12, scale: 0.12, shift: 0.06, hooks: 0.2, drawn: 0.14}
optimizer:
  name: muon
  lr: 0.04
  momentum: 0.85
  weight_decay: 0.05
  betas: [0.8, 0.9]
  adamw_share: 0.3
trainer:
  epochs: 2.1
  batch_size: 336
  warmup: 0.1
  hold: 0.3
  favour_hard: 0.0
  label_smoothing: 0.2
  undistorted: 0.15
