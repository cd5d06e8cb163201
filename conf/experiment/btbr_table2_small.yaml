# @package _global_
# btbr_table2 on SmolLM2-135M, with two datasets and 120 MMLU questions
defaults:
  - btbr_table2
  - /paper/btbr_small
  - _self_
