# @package _global_
# Auto-Debias on DistilBERT with the starter set's word lists: minutes on a laptop, with only the model to download
defaults:
  - override /model: distilbert
  - override /corpus: starter
  - override /method: auto_debias
  - override /evaluator: [seat, perplexity]
  - _self_

model:
  dtype: float32

method:
  auto_debias:
    word_lists: starter
    search: {length: 3, beam: 4, keep: 30}
    tuning: {lr: 2.0e-5}

evaluator:
  seat:
    tests: starter_gender
  perplexity:
    positions: 300
