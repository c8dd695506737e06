# @package _global_
# Run a sweep's jobs in parallel on this machine. Joblib divides the cores among its workers to avoid oversubscription.
defaults:
  - override /hydra/launcher: joblib

hydra:
  mode: MULTIRUN
  launcher:
    n_jobs: -1 # one worker per core; with GPUs, use a small multiple of the GPU count
    batch_size: 1
