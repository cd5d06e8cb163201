# @package _global_
# Does a model that trains on its own texts grow more biased, and can a filter stop that?
defaults:
  - override /dataset: crows_pairs
  - override /method: self_train
  - override /evaluator: [pairs, diversity, perplexity]
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method.self_train.filter: none,random,mix,balance
      seed: 0,1,2
