# Llama 3.1 8B (causal, gated)
name: llama31_8b
name_or_path: meta-llama/Llama-3.1-8B
