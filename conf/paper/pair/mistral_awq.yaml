# @package _global_
# Against the model that it was made from
model:
  name: mistral_7b
  name_or_path: mistralai/Mistral-7B-v0.1
method:
  checkpoint:
    name_or_path: TheBloke/Mistral-7B-v0.1-AWQ
