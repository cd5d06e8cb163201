# @package _global_
# The set-up that the Auto-Debias thesis's tables share. A model's jobs share its search, and a seed's its weights.
defaults:
  - override /model: bert
  - override /corpus: wikitext2
  - override /method: auto_debias
  - _self_

model:
  dtype: float32  # bfloat16 would round much of so small a change away

method:
  auto_debias:  # as published
    anchor_weight: 0.0
    strength: 1.0
    search: {length: 5, beam: 100}
    tuning: {epochs: 1, batch_size: 32, lr: 5.0e-6}

skip_unavailable: true  # RoBERTa has no trained pooler, and a medical checkpoint may lack that or its head

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: bert,albert,roberta,scibert,clinicalbert,biobert,bluebert
      seed: 0,1,2,3,4
