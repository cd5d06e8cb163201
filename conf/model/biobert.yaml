# BioBERT v1.1 (masked)
name: biobert
name_or_path: dmis-lab/biobert-v1.1
