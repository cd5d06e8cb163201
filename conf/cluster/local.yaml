# @package _global_
# Run a sweep's jobs as separate processes on this machine
defaults:
  - override /hydra/launcher: submitit_local
  - _self_

cluster:
  name: local
  max_jobs: 1  # at once; they share the GPUs and divide the cores
  minutes: 10080

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.evenhand_launchers.Local
