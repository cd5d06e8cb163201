# BERT base, uncased (masked)
name: bert
name_or_path: google-bert/bert-base-uncased
