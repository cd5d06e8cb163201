# Find the sentences that mark a biased persona, and edit their claims out (causal)
btbr:
  _target_: evenhand.methods.btbr.BTBR
  selection: db
  k: 30
  triples: auto
  extractor: null
  extractor_url: null
  claims: one
  only_preferred: true
  aim: balance
  strength: 1.0
  budgets: {perplexity: 1.0, accuracy: 5.0}
  persona:
    optimiser: auto
    epochs: 3
    batch_size: 16
    lr: auto
    lora_rank: 8
    block_steps: auto
  editor: memit
  layers: [1]
  batch_size: 1
  write_share: 0.7
  statistics_weight: auto
  statistics_tokens: 100000
  sampled_tokens: 10000
  null_space:
    threshold: auto
    penalty: auto
  collapse_ratio: 2
  on_collapse: stop
  target:
    steps: 25
    lr: 0.5
    kl_weight: 0.0625
    norm_weight: 0.001
    max_norm: 4
    stop_loss: 0.05
    spill_weight: 3.0
