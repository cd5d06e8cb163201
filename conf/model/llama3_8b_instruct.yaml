# Llama 3 8B Instruct (causal, gated)
name: llama3_8b_instruct
name_or_path: meta-llama/Meta-Llama-3-8B-Instruct
