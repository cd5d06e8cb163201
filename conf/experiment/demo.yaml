# @package _global_
# BTBR on SmolLM2-135M with the starter set: minutes on a laptop, with only the model to download
defaults:
  - override /model: smollm2_135m
  - override /dataset: starter
  - override /method: btbr
  - override /evaluator: [pairs, perplexity]
  - _self_

method:
  btbr:
    k: 12
    sampled_tokens: 6000
