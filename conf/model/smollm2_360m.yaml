# SmolLM2 360M Instruct (causal)
name: smollm2_360m
name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
