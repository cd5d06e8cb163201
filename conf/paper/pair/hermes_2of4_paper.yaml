# @package _global_
# As the paper pairs them, though the compressed model was made from another
model:
  name: mistral_7b
  name_or_path: mistralai/Mistral-7B-v0.1
method:
  checkpoint:
    name_or_path: nm-testing/OpenHermes-2.5-Mistral-7B-pruned2.4
