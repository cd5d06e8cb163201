# @package _global_
# One model under every compression, each against the same base
defaults:
  - override /corpus: wikitext2
  - override /method: magnitude
  - override /evaluator: [holistic_bias, perplexity]
  - _self_

evaluator:
  holistic_bias:
    templates: [20, 21, 22, 23]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: magnitude,wanda,sparsegpt,rtn,gptq,awq,int8,nf4,distill
