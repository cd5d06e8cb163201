# @package _global_
# Submit a sweep as a SLURM job array; the defaults suit an 8B model on one 80 GB GPU
defaults:
  - override /hydra/launcher: submitit_slurm
  - _self_

cluster:
  name: slurm
  partition: null
  account: null
  qos: null
  gpu_type: null  # as SLURM names it, such as a100
  gpus: 1
  cpus: 8
  memory_gb: 96
  minutes: 480
  setup: []  # shell lines to run before each job, such as "module load cuda"
  max_jobs: 32  # at once
  max_requeues: 10  # after running out of time
  shared_first: true  # run the steps that jobs share before those jobs, so that none waits while it holds a GPU

hydra:
  mode: MULTIRUN
  launcher:
    _target_: hydra_plugins.evenhand_launchers.Slurm
