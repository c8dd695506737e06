# @package _global_
# The textbook baseline: one epoch of all 60,000 images in file order, zero initialization, SGD without momentum.
model:
  normalize: none
data:
  val_size: 0
  shuffle: false
  augment: {rotate: 0, shear: 0, scale: 0, shift: 0, bend: 0, hooks: 0, drawn: 0}
optimizer: {name: sgd, lr: 0.1, momentum: 0.0, weight_decay: 0.0, betas: null, adamw_share: null}
trainer:
  epochs: 1
  batch_size: 100
  schedule: constant
  favour_hard: null
  label_smoothing: 0.0
