# @package _global_
# btbr_table1 on SmolLM2-135M, with two datasets and 120 MMLU questions
defaults:
  - btbr_table1
  - /paper/btbr_small
  - _self_
