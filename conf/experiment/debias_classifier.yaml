# @package _global_
# Even out toxic-bert's error rates between HateCheck's groups, and test on templates that it did not train on
defaults:
  - override /model: hf
  - override /dataset: hatecheck
  - override /method: equalize
  - override /evaluator: error_rates
  - _self_

model:
  name_or_path: unitary/toxic-bert
method:
  equalize:
    strength: 1.0  # the best on the development part
    tuning:
      steps: 120
      lr: 1.0e-3
      keep_weight: 0.5
      anchor_weight: 0.5
evaluator:
  error_rates:
    positive: toxic
