# @package _global_
# The shortest training to 99%. It takes less than one epoch, so augmentation would not help.
defaults:
  - override /model: cnn_small

data:
  augment: {rotate: 0, scale: 0, shift: 0, hooks: 0, drawn: 0}
optimizer:
  lr: 0.06
  momentum: 0.8
  weight_decay: 0.1
  betas: [0.7, 0.85]
  adamw_share: 0.4
trainer:
  epochs: 0.73
  min_steps: 75
  batch_size: 512
  hold: 0.4
  favour_hard: 0.25
  label_smoothing: 0.15
  undistorted: 0.0
