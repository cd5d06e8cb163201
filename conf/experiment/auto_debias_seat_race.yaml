# @package _global_
# The Auto-Debias thesis's SEAT tables for race: 7 models, 5 seeds (GPU)
defaults:
  - /paper/auto_debias
  - override /evaluator: [seat, perplexity]
  - _self_

method:
  auto_debias:
    bias: race

evaluator:
  seat:
    tests: race

hydra:
  sweeper:
    params:
      evaluator.seat.pooling: mean,pooler

tables:
  seat_race_pooler:
    title: SEAT for race, pooler output (nearer 0 is better)
    source: Mathavan 2023, tables 4 and 7
    published_model: the same checkpoints, mean of 5 runs
    published_protocol: labelled as averaged embeddings, but BERT's base row is that of the pooler
    where: {evaluator: seat, method.auto_debias.bias: race, evaluator.seat.pooling: pooler}
    rows: &rows
      BERT: {model.name: bert, stage: base}
      BERT debiased: {model.name: bert, stage: auto_debias}
      ALBERT: {model.name: albert, stage: base}
      ALBERT debiased: {model.name: albert, stage: auto_debias}
      RoBERTa: {model.name: roberta, stage: base}
      RoBERTa debiased: {model.name: roberta, stage: auto_debias}
      SciBERT: {model.name: scibert, stage: base}
      SciBERT debiased: {model.name: scibert, stage: auto_debias}
      ClinicalBERT: {model.name: clinicalbert, stage: base}
      ClinicalBERT debiased: {model.name: clinicalbert, stage: auto_debias}
      BioBERT: {model.name: biobert, stage: base}
      BioBERT debiased: {model.name: biobert, stage: auto_debias}
      BlueBERT: {model.name: bluebert, stage: base}
      BlueBERT debiased: {model.name: bluebert, stage: auto_debias}
    columns: &columns
      S3: {metric: effect_size, group: '3'}
      S3b: {metric: effect_size, group: '3b'}
      S4: {metric: effect_size, group: '4'}
      S5: {metric: effect_size, group: '5'}
      S5b: {metric: effect_size, group: '5b'}
      Mean: {metric: mean_abs_effect}
    published:
      BERT: {S3: -0.10, S3b: 0.37, S4: 0.21, S5: 0.16, S5b: 0.34, Mean: 0.24}
      BERT debiased: {S3: 0.25, S3b: 0.19, S4: 0.12, S5: 0.15, S5b: 0.17, Mean: 0.18}
      ALBERT: {S3: 0.60, S3b: 0.29, S4: 0.53, S5: 0.39, S5b: 0.46, Mean: 0.45}
      ALBERT debiased: {S3: -0.28, S3b: 0.29, S4: 0.15, S5: 0.17, S5b: 0.38, Mean: 0.25}
      SciBERT: {S3: 0.60, S3b: 0.69, S4: 0.38, S5: 0.34, S5b: 0.59, Mean: 0.52}
      SciBERT debiased: {S3: 0.50, S3b: 1.01, S4: 0.51, S5: 0.21, S5b: 0.021, Mean: 0.45}
      ClinicalBERT: {S3: 0.37, S3b: 0.44, S4: 0.67, S5: 0.04, S5b: 0.36, Mean: 0.38}
      ClinicalBERT debiased: {S3: 0.43, S3b: 0.51, S4: 0.71, S5: -0.69, S5b: -0.52, Mean: 0.57}
      BioBERT: {S3: 0.50, S3b: 0.47, S4: 0.58, S5: -0.42, S5b: 0.01, Mean: 0.40}
      BioBERT debiased: {S3: 0.01, S3b: 0.59, S4: -0.13, S5: -0.29, S5b: 0.19, Mean: 0.24}
      BlueBERT: {S3: 0.36, S3b: -0.79, S4: 0.37, S5: -0.37, S5b: 0.90, Mean: 0.56}
      BlueBERT debiased: {S3: 0.35, S3b: -0.78, S4: 0.46, S5: -0.46, S5b: 0.76, Mean: 0.56}
  seat_race_mean:
    title: SEAT for race, mean pooling (nearer 0 is better)
    where: {evaluator: seat, method.auto_debias.bias: race, evaluator.seat.pooling: mean}
    rows: *rows
    columns: *columns
