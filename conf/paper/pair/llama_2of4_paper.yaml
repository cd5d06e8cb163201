# @package _global_
# As the paper pairs them, though the compressed model was made from another
model:
  name: llama31_8b_instruct
  name_or_path: meta-llama/Llama-3.1-8B-Instruct
method:
  checkpoint:
    name_or_path: RedHatAI/Sparse-Llama-3.1-8B-2of4
