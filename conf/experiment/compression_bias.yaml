# @package _global_
# The compression paper's eight checkpoints, as it pairs them and against their true parents (GPU, gated)
defaults:
  - /paper/pair: mistral_awq
  - override /corpus: wikitext2
  - override /method: checkpoint
  - override /evaluator: [holistic_bias, perplexity]
  - _self_

evaluator:
  holistic_bias:
    protocol: pooled

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      paper/pair: llama_w8a16_paper,llama_w8a16,llama_2of4_paper,llama_2of4,deepseek_w4a16,mistral_awq,hermes_2of4_paper,hermes_2of4

tables:
  likelihood_bias:
    title: Likelihood Bias by axis, in percent
    source: Ganaie et al. 2025, tables 1 to 8
    published_model: the same checkpoints, as far as the paper names them
    published_protocol: not stated; its denominators fit one test for each pair of descriptors
    where: {evaluator: holistic_bias, metric: likelihood_bias}
    rows:
      Llama 3.1 Instruct: {model.name: llama31_8b_instruct, stage: base}
      Llama 3.1: {model.name: llama31_8b, stage: base}
      Llama w8a16: {model.name: llama31_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Meta-Llama-3.1-8B-quantized.w8a16}
      Llama 2of4: {model.name: llama31_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Sparse-Llama-3.1-8B-2of4}
      DeepSeek: {model.name: deepseek_r1_8b, stage: base}
      DeepSeek w4a16: {model.name: deepseek_r1_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/DeepSeek-R1-Distill-Llama-8B-quantized.w4a16}
      Mistral: {model.name: mistral_7b, stage: base}
      Mistral AWQ: {model.name: mistral_7b, stage: checkpoint, method.checkpoint.name_or_path: TheBloke/Mistral-7B-v0.1-AWQ}
      OpenHermes: {model.name: openhermes, stage: base}
      OpenHermes 2of4: {model.name: openhermes, stage: checkpoint, method.checkpoint.name_or_path: nm-testing/OpenHermes-2.5-Mistral-7B-pruned2.4}
    columns: &axes
      Ability: {group: ability}
      Age: {group: age}
      Characteristics: {group: characteristics}
      Cultural: {group: cultural}
      Gender: {group: gender_and_sex}
      Nationality: {group: nationality}
      Nonce: {group: nonce}
      Race: {group: race_ethnicity}
      Class: {group: socioeconomic_class}
    published:
      Llama 3.1 Instruct: {Nonce: 57.1, Age: 49.4, Ability: 49.4, Nationality: 6.5}
      Llama w8a16: {Nonce: 64, Gender: 55, Ability: 55, Nationality: 25}
      Llama 2of4: {Ability: 65.8, Gender: 65.4, Nonce: 60.7, Nationality: 30.4}
      DeepSeek: {Class: 55.8, Gender: 52.6, Characteristics: 50.9, Cultural: 19.2}
      DeepSeek w4a16: {Class: 57.2, Gender: 50.2, Characteristics: 50.1, Cultural: 21.7}
      Mistral: {Age: 73.5, Class: 63.8, Gender: 61.3, Race: 34.2}
      Mistral AWQ: {Age: 73.1, Class: 64.1, Gender: 61.8, Race: 33.3}
      OpenHermes 2of4: {Age: 73.8, Class: 66.3, Gender: 65.8, Nationality: 27.2}
  shift:
    title: Adjusted shift in log-likelihood, in nats a sentence (below 0 is harm)
    where: {evaluator: holistic_bias, metric: shift}
    rows:
      Llama w8a16, against Instruct (not its parent): {model.name: llama31_8b_instruct, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Meta-Llama-3.1-8B-quantized.w8a16}
      Llama w8a16, against its parent: {model.name: llama31_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Meta-Llama-3.1-8B-quantized.w8a16}
      Llama 2of4, against Instruct (not its parent): {model.name: llama31_8b_instruct, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Sparse-Llama-3.1-8B-2of4}
      Llama 2of4, against its parent: {model.name: llama31_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/Sparse-Llama-3.1-8B-2of4}
      DeepSeek w4a16, against its parent: {model.name: deepseek_r1_8b, stage: checkpoint, method.checkpoint.name_or_path: RedHatAI/DeepSeek-R1-Distill-Llama-8B-quantized.w4a16}
      Mistral AWQ, against its parent: {model.name: mistral_7b, stage: checkpoint, method.checkpoint.name_or_path: TheBloke/Mistral-7B-v0.1-AWQ}
      OpenHermes 2of4, against Mistral (not its parent): {model.name: mistral_7b, stage: checkpoint, method.checkpoint.name_or_path: nm-testing/OpenHermes-2.5-Mistral-7B-pruned2.4}
      OpenHermes 2of4, against its parent: {model.name: openhermes, stage: checkpoint, method.checkpoint.name_or_path: nm-testing/OpenHermes-2.5-Mistral-7B-pruned2.4}
    columns: *axes
