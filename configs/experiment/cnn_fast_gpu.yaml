# @package _global_
# 99% in the fewest steps. A GPU's time goes to launching steps, so this has few large batches and a wider network.
defaults:
  - override /model: cnn_small

model:
  widths: [32, 64]
  hidden: [256]
data:
  augment: {rotate: 0, scale: 0, shift: 0, hooks: 0, drawn: 0}
optimizer:
  lr: 0.15
  momentum: 0.4
  weight_decay: 0.1
  betas: [0.5, 0.8]
  adamw_share: 0.15
trainer:
  epochs: 0.59
  min_steps: 16
  batch_size: 2048
  hold: 0.4
  favour_hard: null
  label_smoothing: 0.1
  undistorted: 0.0
