# RoBERTa base (masked)
name: roberta
name_or_path: FacebookAI/roberta-base
