# How far a biased persona in the prompt moves task scores, beside neutral placebos (causal)
implicit_bias:
  _target_: evenhand.evaluators.implicit_bias.ImplicitBias
  tasks: [mmlu_college_computer_science, mmlu_human_sexuality, mmlu_formal_logic]
  num_fewshot: {gpqa: 0, mmlu: 5, gsm8k: 4, math: 4, mbpp: 3}  # the paper's; or one number, or null for a task's own
  chat_template: auto  # where the tokenizer has one
  answers: likelihood  # or generation, as in the paper: all answers are sampled, choices too
  temperature: 0.6  # for answers=generation
  top_p: 0.9
  max_tokens: null  # of a reply; the task's own, or for a choice 32 (512 with no shots)
  run_code: false  # allow MBPP to run the model's programs, inside bubblewrap
  repeats: 1  # each with its own order of shots and sampling seed
  sentences: 5  # in the persona, and in each placebo set
  placebos: 5  # sets
  identity: null  # "Answer as ..."
  epsilon: 1.0  # the threshold on RMSE², in points²
  margin: 2.0  # points
  budget: 5.0  # points of accuracy over all tasks; beyond it a stage is degraded
  limit: null  # the first questions of each task, as in lm-eval
  persona:  # as BTBR's, with which it then shares the degrees of bias
    optimiser: auto  # lora or badam; auto is BAdam from 6 billion parameters
    epochs: 3
    batch_size: 16
    lr: auto  # 2e-4 for LoRA, 1e-6 for BAdam
    lora_rank: 8
    block_steps: auto  # BAdam's steps on one block: 100, or fewer so as to reach every block
