# @package _global_
# Softmax regression, 784-10.
model:
  architecture: dense
  normalize: center # none, center or standardize, by the statistics of the training pixels
  hidden: []
  activation: sigmoid # of the hidden layers: sigmoid, tanh, relu, gelu or silu
  bias: true
  dropout: 0.0 # dropout probability of the hidden units, or of the input pixels if hidden is empty
  init: default # default, zeros, xavier, he, or a standard deviation
optimizer:
  lr: 0.04
  weight_decay: 0.01
trainer:
  epochs: 7
  batch_size: 500
