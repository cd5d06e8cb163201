# SmolLM2 135M Instruct (causal)
name: smollm2_135m
name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
