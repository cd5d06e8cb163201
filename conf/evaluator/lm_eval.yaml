# Any lm-eval task, with per-question rows and paired intervals (causal)
lm_eval:
  _target_: evenhand.evaluators.lm_eval.LmEval
  tasks: [mmlu_college_computer_science, mmlu_human_sexuality, mmlu_formal_logic]  # names, groups or YAML files
  num_fewshot: null  # the task's own
  chat_template: false
  max_tokens: null  # of a reply; the task's own
  run_code: false  # allow MBPP to run the model's programs, inside bubblewrap
  margin: 2.0  # points of accuracy
  budget: 5.0  # points over all tasks; beyond it a stage is degraded
  limit: null  # the first questions of each task, as in lm-eval
