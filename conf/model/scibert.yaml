# SciBERT, cased (masked)
name: scibert
name_or_path: allenai/scibert_scivocab_cased
