# DeepSeek-R1 distilled into Llama 8B (causal)
name: deepseek_r1_8b
name_or_path: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
