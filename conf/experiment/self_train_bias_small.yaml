# @package _global_
# self_train_bias with and without the balancing filter, on CrowS-Pairs' gender pairs (CPU)
defaults:
  - self_train_bias
  - override /dataset: crows_gender
  - _self_

method:
  self_train:
    texts: 240
    max_tokens: 16

evaluator:
  diversity:
    max_tokens: 8
    limit: 200
  perplexity:
    limit: 16

hydra:
  sweeper:
    params:
      method.self_train.filter: none,balance
