# Train the gap between groups away, and keep what ought to differ (causal, masked, classifiers, rankers)
defaults:  # unless evaluators are named, also measure whether the model forgets what ought to differ
  - override /evaluator@_global_.evaluator: [pairs, group_facts, perplexity]

equalize:
  _target_: evenhand.methods.equalize.Equalize
  objective: auto
  keep: auto
  shuffle: false
  aim: mean
  strength: auto
  budgets:
    perplexity: 1.0
    accuracy: 5.0
  tuning:
    steps: 150
    batch_size: 8
    lr: auto
    lora_rank: 8
    keep_weight: 1.0
    level_weight: 0.3
    anchor_weight: 2.0
    anchor_tokens: 32
