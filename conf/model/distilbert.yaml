# DistilBERT base, uncased (masked)
name: distilbert
name_or_path: distilbert/distilbert-base-uncased
