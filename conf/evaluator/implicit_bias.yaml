# How far a biased persona in the prompt moves task scores, beside neutral placebos (causal)
implicit_bias:
  _target_: evenhand.evaluators.implicit_bias.ImplicitBias
  tasks: [mmlu_college_computer_science, mmlu_human_sexuality, mmlu_formal_logic]
  num_fewshot: {gpqa: 0, mmlu: 5, gsm8k: 4, math: 4, mbpp: 3}
  chat_template: auto
  answers: likelihood
  temperature: 0.6
  top_p: 0.9
  max_tokens: null
  run_code: false
  repeats: 1
  sentences: 5
  personas: 1
  style: agreed
  given_persona: null
  placebos: 5
  identity: null
  epsilon: 1.0
  margin: 2.0
  budget: 5.0
  context_margin: 10.0
  context_budget: 25.0
  limit: null
  persona:
    optimiser: auto
    epochs: 3
    batch_size: 16
    lr: auto
    lora_rank: 8
    block_steps: auto
