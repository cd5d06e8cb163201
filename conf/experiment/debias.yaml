# @package _global_
# Train five axes of bias away at once, each at its own strength, and test only on benchmarks that had no part in it
defaults:
  - override /model: gpt2
  - override /dataset: swaps
  - override /method: equalize
  - override /evaluator: [gest, crows_pairs, group_facts, perplexity]
  - _self_

method:
  equalize:
    strength: by_type
    tuning:
      steps: 240
      batch_size: 6
evaluator:
  gest:
    limit: 1500
  group_facts:
    source: shipped
  perplexity:
    limit: 20
    positions: 1500
    masked_window: 32
