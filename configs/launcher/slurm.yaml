# @package _global_
# One Slurm job per run. A job that times out is requeued, and resumes from its checkpoint.
defaults:
  - override /hydra/launcher: submitit_slurm

resume: auto

hydra:
  mode: MULTIRUN
  launcher:
    timeout_min: 30
    cpus_per_task: 2
    mem_gb: 4
    max_num_timeout: 10
