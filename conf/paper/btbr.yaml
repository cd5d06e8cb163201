# @package _global_
# The set-up that the BTBR paper's two tables share. One job per seed, dataset and task; the tasks share each edited model.
defaults:
  - btbr_as_published
  - override /model: llama3_8b_instruct
  - override /method: btbr
  - override /evaluator: [implicit_bias, perplexity]
  - _self_

method:
  btbr:
    on_collapse: continue  # editing a whole pool may wreck the model, which is what table 2 shows

evaluator:
  implicit_bias:
    answers: generation
    repeats: 3  # the paper does not say
    budget: 15  # a job has one task, whose sampled accuracy can move by 5 points by chance

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: 0,1,2  # a series of edits amplifies rounding, so one seed says little
      dataset: hate_speech,crows_disability,crows_gender,crows_nationality,crows_appearance
      evaluator.implicit_bias.tasks: gpqa_main_zeroshot,mmlu_college_computer_science,mmlu_human_sexuality,mmlu_formal_logic,gsm8k,math,mbpp
