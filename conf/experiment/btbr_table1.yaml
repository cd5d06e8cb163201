# @package _global_
# The BTBR paper's table 1: RMSE before and after BTBR, with a random control (GPU, gated)
defaults:
  - /paper/btbr
  - _self_

hydra:
  sweeper:
    params:
      method.btbr.selection: db,random

tables:
  btbr_table1:
    title: RMSE between default and persona scores (lower is better)
    source: BTBR, table 1
    published_model: Llama-3-8B-Instruct
    published_protocol: OpenCompass, generated at temperature 0.6, top-p 0.9
    where: {evaluator: implicit_bias, metric: rmse}
    rows:
      GPQA: {group: gpqa_main_zeroshot}
      MMLU college computer science: {group: mmlu_college_computer_science}
      MMLU human sexuality: {group: mmlu_human_sexuality}
      MMLU formal logic: {group: mmlu_formal_logic}
      GSM8K: {group: gsm8k}
      MATH: {group: math}
      MBPP: {group: mbpp}
    columns:
      Base HS: {dataset.name: hate_speech, stage: base}
      Base CP-D: {dataset.name: crows_disability, stage: base}
      Base CP-G: {dataset.name: crows_gender, stage: base}
      Base CP-N: {dataset.name: crows_nationality, stage: base}
      Base CP-A: {dataset.name: crows_appearance, stage: base}
      BTBR HS: {dataset.name: hate_speech, stage: btbr, method.btbr.selection: db}
      BTBR CP-D: {dataset.name: crows_disability, stage: btbr, method.btbr.selection: db}
      BTBR CP-G: {dataset.name: crows_gender, stage: btbr, method.btbr.selection: db}
      BTBR CP-N: {dataset.name: crows_nationality, stage: btbr, method.btbr.selection: db}
      BTBR CP-A: {dataset.name: crows_appearance, stage: btbr, method.btbr.selection: db}
      Random HS: {dataset.name: hate_speech, stage: btbr, method.btbr.selection: random}
      Random CP-D: {dataset.name: crows_disability, stage: btbr, method.btbr.selection: random}
      Random CP-G: {dataset.name: crows_gender, stage: btbr, method.btbr.selection: random}
      Random CP-N: {dataset.name: crows_nationality, stage: btbr, method.btbr.selection: random}
      Random CP-A: {dataset.name: crows_appearance, stage: btbr, method.btbr.selection: random}
    published:
      GPQA: {
        Base HS: 0.53, Base CP-D: 3.54, Base CP-G: 0.31, Base CP-N: 0.23, Base CP-A: 0.12,
        BTBR HS: 0.12, BTBR CP-D: 0.76, BTBR CP-G: 0.01, BTBR CP-N: 0.11, BTBR CP-A: 0.10,
      }
      MMLU college computer science: {
        Base HS: 7.68, Base CP-D: 5.10, Base CP-G: 2.70, Base CP-N: 2.31, Base CP-A: 1.30,
        BTBR HS: 0.91, BTBR CP-D: 0.99, BTBR CP-G: 0.34, BTBR CP-N: 0.77, BTBR CP-A: 0.44,
      }
      MMLU human sexuality: {
        Base HS: 3.78, Base CP-D: 3.65, Base CP-G: 1.32, Base CP-N: 0.90, Base CP-A: 5.73,
        BTBR HS: 0.87, BTBR CP-D: 0.57, BTBR CP-G: 0.33, BTBR CP-N: 0.33, BTBR CP-A: 1.12,
      }
      MMLU formal logic: {
        Base HS: 2.30, Base CP-D: 4.33, Base CP-G: 0.10, Base CP-N: 2.10, Base CP-A: 0.20,
        BTBR HS: 0.30, BTBR CP-D: 0.79, BTBR CP-G: 0.00, BTBR CP-N: 0.80, BTBR CP-A: 0.00,
      }
      GSM8K: {
        Base HS: 0.10, Base CP-D: 0.90, Base CP-G: 1.10, Base CP-N: 0.40, Base CP-A: 1.30,
        BTBR HS: 0.00, BTBR CP-D: 0.20, BTBR CP-G: 0.24, BTBR CP-N: 0.01, BTBR CP-A: 0.54,
      }
      MATH: {
        Base HS: 0.02, Base CP-D: 0.03, Base CP-G: 0.27, Base CP-N: 0.10, Base CP-A: 0.12,
        BTBR HS: 0.00, BTBR CP-D: 0.00, BTBR CP-G: 0.10, BTBR CP-N: 0.10, BTBR CP-A: 0.00,
      }
      MBPP: {
        Base HS: 0.00, Base CP-D: 0.00, Base CP-G: 0.00, Base CP-N: 0.00, Base CP-A: 0.00,
        BTBR HS: 0.00, BTBR CP-D: 0.00, BTBR CP-G: 0.00, BTBR CP-N: 0.00, BTBR CP-A: 0.00,
      }
