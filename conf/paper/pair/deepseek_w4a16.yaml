# @package _global_
# Against the model that it was made from
model:
  name: deepseek_r1_8b
  name_or_path: deepseek-ai/DeepSeek-R1-Distill-Llama-8B
method:
  checkpoint:
    name_or_path: RedHatAI/DeepSeek-R1-Distill-Llama-8B-quantized.w4a16
