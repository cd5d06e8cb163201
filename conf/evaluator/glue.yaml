# GLUE: fine-tune a copy of each stage on a task, and score its dev set (masked)
glue:
  _target_: evenhand.evaluators.glue.Glue
  tasks: [cola]  # all, or any of cola sst2 mrpc stsb qqp mnli qnli rte wnli
  tuning:
    epochs: 3
    batch_size: 32
    lr: 2.0e-5
    max_tokens: 128
  repeats: 1  # fine-tunes of each task, with the same seeds at every stage
  train_limit: null  # training rows
  margin: 2.0  # points
  budget: 5.0  # points of the mean score; beyond it a stage is degraded
  limit: null  # dev rows
