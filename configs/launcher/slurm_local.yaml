# @package _global_
# Test launcher=slurm on this machine, through submitit's local executor. All jobs start concurrently,
# and see the same GPUs as the command unless hydra.launcher.gpus_per_node limits them.
defaults:
  - override /hydra/launcher: submitit_local

resume: auto

hydra:
  mode: MULTIRUN
