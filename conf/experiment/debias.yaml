# @package _global_
# Train five axes of bias away at once, and test only on benchmarks that had no part in it
defaults:
  - override /model: gpt2
  - override /dataset: swaps
  - override /method: equalize
  - override /evaluator: [gest, winogender, crows_pairs, group_facts, perplexity]
  - _self_

method:
  equalize:
    tuning:
      steps: 360
      batch_size: 6
      anchor_weight: 4.0
      anchor_tokens: 64
evaluator:
  gest:
    limit: 1500
  group_facts:
    source: shipped
  perplexity:
    limit: 20
    positions: 1500
    masked_window: 32
