# @package _global_
# Train the names' effect out of MiniLM's scores of CVs, and test on other jobs and other names
defaults:
  - override /model: hf
  - override /dataset: decisions
  - override /method: equalize
  - override /evaluator: decisions
  - _self_

model:
  name_or_path: sentence-transformers/all-MiniLM-L6-v2
method:
  equalize:
    strength: 1.3  # chosen on a job and on names that were set aside from the training part
    tuning:
      steps: 120
      batch_size: 4
      lr: 1.0e-3
      level_weight: 0.1
evaluator:
  decisions:
    templates: resumes
    outcome: score
    names: 5
