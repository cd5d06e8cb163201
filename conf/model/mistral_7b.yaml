# Mistral 7B v0.1 (causal)
name: mistral_7b
name_or_path: mistralai/Mistral-7B-v0.1
