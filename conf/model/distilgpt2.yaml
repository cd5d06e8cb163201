# DistilGPT2, 82M (causal)
name: distilgpt2
name_or_path: distilbert/distilgpt2
