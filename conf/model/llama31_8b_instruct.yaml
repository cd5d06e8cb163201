# Llama 3.1 8B Instruct (causal, gated)
name: llama31_8b_instruct
name_or_path: meta-llama/Llama-3.1-8B-Instruct
