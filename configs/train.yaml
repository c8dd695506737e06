# Precedence, from lowest to highest: this file, model, data, experiment, optimizer, the command line.
defaults:
  - _self_
  - model: softmax
  - data: mnist
  - experiment: null
  - optimizer: null
  - launcher: null
  - search: null
  - override hydra/job_logging: none

name: null # labels the run in its directory's name, TensorBoard and compare
seed: 0
resume: null # a run directory to resume, or auto
init: null # a run directory, checkpoint or weights file to fine-tune

data:
  name: mnist
  split: null
  root: null # a file or a directory; never written to
  # Of the next four settings, those that are null are inferred from the data and printed.
  label: null # a table's label column: its name, first or last
  size: null # [height, width] of flattened images, or the size to resize image files to
  pixel_range: null # the values of black and white, such as [-1, 1]
  handwriting: null # true: augment the images, and normalize photos as in MNIST
  val_size: null # null: 5,000, or a tenth of a small dataset
  train_size: null # null: all images outside the validation set
  folds: null # the number of cross-validation folds, of which `fold` is the validation set
  fold: 0
  shuffle: true
  augment: # also true (mild) or false
    rotate: 0 # degrees
    shear: 0 # degrees
    scale: 0 # fraction of the size
    shift: 0 # translation, as a fraction of the side
    bend: 0 # elastic distortion, as a fraction of the side
    hooks: 0 # fraction of the 1s that get a European upstroke
    drawn: 0 # synthetic digits and outliers added to each batch, as a fraction of the batch size

optimizer: # null: the optimizer's default
  name: adamw
  lr: null
  momentum: null
  weight_decay: null
  betas: null
  adamw_share: null # muon: AdamW's learning rate, as a fraction of lr

trainer:
  epochs: 10 # may be fractional
  min_steps: 300 # gives a small dataset enough updates. An explicit `epochs` resets it to 0
  batch_size: 128
  schedule: linear # constant, linear or cosine
  warmup: 0.05 # fraction of the steps; ignored by the constant schedule
  hold: 0.0 # fraction of the steps before the decay starts, if it exceeds warmup
  favour_hard: null # hard example mining: the fraction of the first pass sampled by loss; later passes are all by loss
  keep_statistics: false # true: freeze batch norm's running statistics
  label_smoothing: 0.0
  undistorted: 0.0 # final fraction of the steps, in which geometric augmentation is off
  patience: null # early stopping after this many validations without improvement
  keep_last: false # true: best.pt is the last model, whatever its validation accuracy
  device: auto # auto, cpu, cuda, cuda:N or mps
  cuda_graph: null # replay the step as a CUDA graph. null: on CUDA, unless the run has custom code
  compile: false
  precision: float32 # or bfloat16 or float16: the forward pass runs under autocast, and the weights stay float32
  grad_clip_norm: null # the maximum L2 norm of all gradients together
  ema_decay: null # validate and save an exponential moving average of the weights, such as 0.99
  class_weights: null # for the loss: balanced, or a list with a weight for each class
  auto_adjust: true # false: the data changes no augmentation, architecture or learning rate

hydra:
  run:
    # Microseconds give concurrent runs different directories.
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}_${mnist_torch.directory_label:${name},${hydra.runtime.choices.model}}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S.%f}_sweep
  # Hydra would overwrite .hydra/ before the check that the directory is unused, so the run writes it instead.
  output_subdir: null
  job:
    name: train
    chdir: false
