# Also log to Weights & Biases, one run per job
name: wandb
project: evenhand
entity: null  # null: your default one
group: null  # null: the sweep's name
tags: []
mode: null  # online or offline; null: W&B's own setting
text: false  # true also sends your prompts and paths, and tables and messages that may quote the data
