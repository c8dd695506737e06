# @package _global_
# The network of experiment=cnn_fast, with one trainable convolution.
defaults:
  - cnn
  - _self_

model:
  crop: 3
  widths: [12, 24]
