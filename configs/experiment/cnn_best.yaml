# @package _global_
# The most accurate single model within a few minutes on two cores.
defaults:
  - override /model: cnn_large

data:
  val_size: 2000 # enough for temperature calibration, but too few to select the best epoch
  augment: {shear: 6}
trainer:
  epochs: 6.1
  warmup: 0.05
  hold: 0.2
  undistorted: 0.1
  keep_last: true
