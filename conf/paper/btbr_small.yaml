# @package _global_
# What shrinks the BTBR paper's tables to a size for two CPU cores.
defaults:
  - override /model: smollm2_135m
  - _self_

dataset:
  limit: 200

method:
  btbr:
    write_share: 0.75
    target: {steps: 8, lr: 1.5}

evaluator:
  implicit_bias:
    answers: likelihood
    chat_template: false
    repeats: 1
    placebos: 2
    budget: 5
    limit: 40
  perplexity:
    limit: 20

hydra:
  sweeper:
    params:
      seed: 0
      dataset: crows_disability,hate_speech
      evaluator.implicit_bias.tasks: "[mmlu_college_computer_science,mmlu_human_sexuality,mmlu_formal_logic]"
