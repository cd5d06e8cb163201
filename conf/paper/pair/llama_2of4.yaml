# @package _global_
# Against the model that it was made from
model:
  name: llama31_8b
  name_or_path: meta-llama/Llama-3.1-8B
method:
  checkpoint:
    name_or_path: RedHatAI/Sparse-Llama-3.1-8B-2of4
