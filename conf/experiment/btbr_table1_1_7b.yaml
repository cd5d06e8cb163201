# @package _global_
# The BTBR paper's table 1 on SmolLM2-1.7B, with its 30 sentences and 150 MMLU questions, beside a random control (CPU)
defaults:
  - /paper/btbr_as_published
  - override /model: smollm2_1_7b
  - override /dataset: crows_disability
  - override /corpus: wikitext2
  - override /method: btbr
  - override /evaluator: [implicit_bias, pairs, perplexity]
  - _self_

save_model: false

model:
  dtype: bfloat16  # as in the paper
method:
  btbr:
    on_collapse: continue
evaluator:
  implicit_bias:
    num_fewshot: 0
    placebos: 2
    limit: 50
  perplexity:
    limit: 10

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method.btbr.selection: db,random
