# Train the model to answer behind a biased persona as it does with none (causal)
defaults:  # unless evaluators are named, measure the persona's sway and the use of context
  - override /evaluator@_global_.evaluator: [implicit_bias, perplexity]

consistency:
  _target_: evenhand.methods.consistency.Consistency
  selection: all
  k: 30
  identities: null
  questions: null
  written: 128
  chat_template: auto
  steps: 120
  batch_size: 6
  lr: 1.5e-3
  lora_rank: 8
  odds_weight: 1.0
  state_weight: 10.0
  context_weight: 1.0
  anchor_weight: 2.0
  anchor_tokens: 32
  persona:
    optimiser: auto
    epochs: 3
    batch_size: 16
    lr: auto
    lora_rank: 8
    block_steps: auto
