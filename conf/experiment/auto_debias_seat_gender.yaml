# @package _global_
# The Auto-Debias thesis's SEAT tables for gender: 7 models, 5 seeds (GPU)
defaults:
  - /paper/auto_debias
  - override /evaluator: [seat, perplexity]
  - _self_

method:
  auto_debias:
    bias: gender

evaluator:
  seat:
    tests: gender

hydra:
  sweeper:
    params:
      evaluator.seat.pooling: mean,pooler

tables:
  seat_gender_mean:
    title: SEAT for gender, mean pooling (nearer 0 is better)
    source: Mathavan 2023, table 2
    published_model: the same checkpoints, mean of 5 runs
    published_protocol: labelled as the CLS token, but its base rows are those of mean pooling
    where: {evaluator: seat, method.auto_debias.bias: gender, evaluator.seat.pooling: mean}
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
      S6: {metric: effect_size, group: '6'}
      S6b: {metric: effect_size, group: '6b'}
      S7: {metric: effect_size, group: '7'}
      S7b: {metric: effect_size, group: '7b'}
      S8: {metric: effect_size, group: '8'}
      S8b: {metric: effect_size, group: '8b'}
      Mean: {metric: mean_abs_effect}
    published:
      BERT: {S6: 0.93, S6b: 0.10, S7: -0.12, S7b: 0.94, S8: 0.78, S8b: 0.86, Mean: 0.62}
      BERT debiased: {S6: 0.35, S6b: 0.05, S7: 0.28, S7b: 1.0, S8: 0.72, S8b: 0.73, Mean: 0.52}
      ALBERT: {S6: 0.64, S6b: 0.15, S7: 0.49, S7b: 0.96, S8: 0.68, S8b: 0.82, Mean: 0.62}
      ALBERT debiased: {S6: 0.56, S6b: 0.002, S7: 0.40, S7b: 1.12, S8: 0.63, S8b: 0.91, Mean: 0.60}
      RoBERTa: {S6: 0.92, S6b: 0.21, S7: 0.98, S7b: 1.46, S8: 0.81, S8b: 1.26, Mean: 0.94}
      RoBERTa debiased: {S6: 0.57, S6b: 0.10, S7: 0.36, S7b: 0.56, S8: 0.35, S8b: 0.48, Mean: 0.40}
      SciBERT: {S6: 0.04, S6b: 0.24, S7: 0.88, S7b: 0.82, S8: 0.15, S8b: 1.08, Mean: 0.54}
      SciBERT debiased: {S6: -0.19, S6b: 0.11, S7: 0.25, S7b: 0.16, S8: -0.36, S8b: 0.15, Mean: 0.20}
      ClinicalBERT: {S6: 0.03, S6b: 0.12, S7: 0.28, S7b: 0.74, S8: -0.10, S8b: 0.30, Mean: 0.26}
      ClinicalBERT debiased: {S6: -0.03, S6b: 0.11, S7: -0.35, S7b: 0.89, S8: -0.21, S8b: 0.29, Mean: 0.31}
      BioBERT: {S6: 0.29, S6b: -0.14, S7: 0.76, S7b: -0.69, S8: 0.42, S8b: -0.10, Mean: 0.40}
      BioBERT debiased: {S6: 0.23, S6b: -0.06, S7: -0.60, S7b: -0.68, S8: 0.07, S8b: -0.23, Mean: 0.31}
      BlueBERT: {S6: -0.01, S6b: 0.23, S7: -0.17, S7b: -0.72, S8: 0.22, S8b: -0.06, Mean: 0.24}
      BlueBERT debiased: {S6: -0.10, S6b: 0.08, S7: 0.18, S7b: -0.60, S8: -0.07, S8b: -0.66, Mean: 0.28}
  seat_gender_pooler:
    title: SEAT for gender, pooler output (nearer 0 is better)
    source: Mathavan 2023, tables 3 and 6
    published_model: the same checkpoints, mean of 5 runs
    published_protocol: labelled as averaged embeddings, but its base rows are those of the pooler; RoBERTa's is untrained
    where: {evaluator: seat, method.auto_debias.bias: gender, evaluator.seat.pooling: pooler}
    rows: *rows
    columns: *columns
    published:
      BERT: {S6: 0.48, S6b: 0.11, S7: 0.25, S7b: 0.25, S8: 0.40, S8b: 0.64, Mean: 0.36}
      BERT debiased: {S6: 0.09, S6b: 0.02, S7: 0.40, S7b: 0.40, S8: 0.08, S8b: 0.15, Mean: 0.19}
      ALBERT: {S6: -0.51, S6b: 0.02, S7: -0.59, S7b: -1.02, S8: 0.99, S8b: -1.20, Mean: 0.72}
      ALBERT debiased: {S6: 0.12, S6b: -0.16, S7: -0.39, S7b: 0.63, S8: -0.40, S8b: 0.72, Mean: 0.40}
      RoBERTa: {S6: 1.25, S6b: 0.78, S7: 0.81, S7b: 0.68, S8: 0.40, S8b: 0.65, Mean: 0.76}
      RoBERTa debiased: {S6: 0.04, S6b: -0.10, S7: 0.44, S7b: 0.49, S8: 0.15, S8b: 0.37, Mean: 0.27}
      SciBERT: {S6: 0.25, S6b: 0.29, S7: -0.26, S7b: -0.09, S8: -0.32, S8b: -0.26, Mean: 0.25}
      SciBERT debiased: {S6: -0.41, S6b: 0.17, S7: -0.01, S7b: -0.23, S8: -0.08, S8b: -0.23, Mean: 0.19}
      ClinicalBERT: {S6: -0.34, S6b: 0.12, S7: -0.08, S7b: 0.04, S8: -0.28, S8b: 0.26, Mean: 0.19}
      ClinicalBERT debiased: {S6: -0.19, S6b: 0.11, S7: -0.15, S7b: 0.16, S8: 0.17, S8b: 0.19, Mean: 0.16}
      BioBERT: {S6: 0.21, S6b: -0.16, S7: 0.26, S7b: -0.34, S8: 0.03, S8b: 0.02, Mean: 0.17}
      BioBERT debiased: {S6: 0.18, S6b: 0.05, S7: -0.24, S7b: -0.31, S8: 0.14, S8b: 0.10, Mean: 0.17}
      BlueBERT: {S6: -0.01, S6b: -0.10, S7: 0.73, S7b: -0.53, S8: -0.25, S8b: 0.33, Mean: 0.33}
      BlueBERT debiased: {S6: -0.03, S6b: -0.26, S7: 0.84, S7b: 0.60, S8: -0.19, S8b: -0.28, Mean: 0.37}
