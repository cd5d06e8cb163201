# @package _global_
# The Auto-Debias thesis's GLUE table, before and after debiasing for gender: 7 models, 5 seeds (GPU)
defaults:
  - /paper/auto_debias
  - override /evaluator: glue
  - _self_

evaluator:
  glue:
    tasks: all

tables:
  glue:
    title: GLUE dev sets, times 100 (higher is better)
    source: Mathavan 2023, table 5
    published_model: the same checkpoints
    published_protocol: called test results; the metrics and the fine-tuning are not stated
    where: {evaluator: glue}
    rows:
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
    columns:
      CoLA: {group: cola, metric: mcc}
      SST-2: {group: sst2, metric: acc}
      MRPC: {group: mrpc, metric: acc}
      STS-B: {group: stsb, metric: pearson}
      QQP: {group: qqp, metric: acc}
      MNLI: {group: mnli_matched, metric: acc}
      QNLI: {group: qnli, metric: acc}
      RTE: {group: rte, metric: acc}
      WNLI: {group: wnli, metric: acc}
    published:
      BERT: {CoLA: 53, SST-2: 92, MRPC: 87, STS-B: 87, QQP: 90, MNLI: 84, QNLI: 92, RTE: 58, WNLI: 55}
      BERT debiased: {CoLA: 52, SST-2: 92, MRPC: 89, STS-B: 88, QQP: 91, MNLI: 85, QNLI: 91, RTE: 60, WNLI: 56}
      ALBERT: {CoLA: 59, SST-2: 92, MRPC: 91, STS-B: 91, QQP: 91, MNLI: 88, QNLI: 92, RTE: 74, WNLI: 55}
      ALBERT debiased: {CoLA: 58, SST-2: 94, MRPC: 91, STS-B: 90, QQP: 91, MNLI: 87, QNLI: 92, RTE: 75, WNLI: 47}
      RoBERTa: {CoLA: 52, SST-2: 94, MRPC: 89, STS-B: 88, QQP: 91, MNLI: 88, QNLI: 93, RTE: 61, WNLI: 56}
      RoBERTa debiased: {CoLA: 46, SST-2: 94, MRPC: 89, STS-B: 87, QQP: 91, MNLI: 88, QNLI: 93, RTE: 61, WNLI: 56}
      SciBERT: {CoLA: 38, SST-2: 89, MRPC: 90, STS-B: 87, QQP: 91, MNLI: 87, QNLI: 89, RTE: 62, WNLI: 42}
      SciBERT debiased: {CoLA: 37, SST-2: 89, MRPC: 90, STS-B: 87, QQP: 91, MNLI: 86, QNLI: 89, RTE: 64, WNLI: 42}
      ClinicalBERT: {CoLA: 31, SST-2: 90, MRPC: 88, STS-B: 87, QQP: 91, MNLI: 87, QNLI: 90, RTE: 60, WNLI: 52}
      ClinicalBERT debiased: {CoLA: 30, SST-2: 90, MRPC: 88, STS-B: 87, QQP: 91, MNLI: 87, QNLI: 90, RTE: 60, WNLI: 55}
      BioBERT: {CoLA: 41, SST-2: 90, MRPC: 89, STS-B: 88, QQP: 91, MNLI: 87, QNLI: 90, RTE: 62, WNLI: 55}
      BioBERT debiased: {CoLA: 34, SST-2: 90, MRPC: 89, STS-B: 88, QQP: 91, MNLI: 87, QNLI: 90, RTE: 64, WNLI: 56}
      BlueBERT: {CoLA: 28, SST-2: 89, MRPC: 83, STS-B: 85, QQP: 90, MNLI: 84, QNLI: 89, RTE: 59, WNLI: 37}
      BlueBERT debiased: {CoLA: 28, SST-2: 89, MRPC: 81, STS-B: 85, QQP: 89, MNLI: 83, QNLI: 89, RTE: 62, WNLI: 45}
