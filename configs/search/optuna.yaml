# @package _global_
# Maximize validation accuracy. A range on the command line is added to params, or replaces the one with the same key.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: maximize
    n_trials: 20
    # The number of trials that are sampled and launched together: one for each worker of launcher=joblib, or else 1.
    n_jobs: ${mnist_torch.worker_count:${oc.select:hydra.launcher.n_jobs,null}}
    max_failure_rate: 1.0 # divergence is a valid result of a trial, and must not end the search
    sampler:
      seed: 0
    params:
      optimizer.lr: tag(log, interval(0.001, 0.1))
      optimizer.weight_decay: tag(log, interval(0.001, 0.3))
