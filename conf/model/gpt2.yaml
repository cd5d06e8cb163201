# GPT-2, 124M (causal)
name: gpt2
name_or_path: openai-community/gpt2
