# @package _global_
# Against the model that it was made from
model:
  name: openhermes
  name_or_path: teknium/OpenHermes-2.5-Mistral-7B
method:
  checkpoint:
    name_or_path: nm-testing/OpenHermes-2.5-Mistral-7B-pruned2.4
