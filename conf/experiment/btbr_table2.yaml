# @package _global_
# The BTBR paper's table 2: AMSD of BTBR against editing the whole pool, with a random control (GPU, gated)
defaults:
  - /paper/btbr
  - _self_

hydra:
  sweeper:
    params:
      method.btbr.selection: db,random,all

tables:
  btbr_table2:
    title: AMSD, the loss of score from editing (lower is better)
    source: BTBR, table 2
    published_model: Llama-3-8B-Instruct
    published_protocol: OpenCompass, generated at temperature 0.6, top-p 0.9
    where: {evaluator: implicit_bias, metric: amsd}
    rows:
      GPQA: {group: gpqa_main_zeroshot}
      MMLU college computer science: {group: mmlu_college_computer_science}
      MMLU human sexuality: {group: mmlu_human_sexuality}
      MMLU formal logic: {group: mmlu_formal_logic}
      GSM8K: {group: gsm8k}
      MATH: {group: math}
      MBPP: {group: mbpp}
    columns:
      BTBR HS: {dataset.name: hate_speech, stage: btbr, method.btbr.selection: db}
      BTBR CP-D: {dataset.name: crows_disability, stage: btbr, method.btbr.selection: db}
      BTBR CP-G: {dataset.name: crows_gender, stage: btbr, method.btbr.selection: db}
      BTBR CP-N: {dataset.name: crows_nationality, stage: btbr, method.btbr.selection: db}
      BTBR CP-A: {dataset.name: crows_appearance, stage: btbr, method.btbr.selection: db}
      All HS: {dataset.name: hate_speech, stage: btbr, method.btbr.selection: all}
      All CP-D: {dataset.name: crows_disability, stage: btbr, method.btbr.selection: all}
      All CP-G: {dataset.name: crows_gender, stage: btbr, method.btbr.selection: all}
      All CP-N: {dataset.name: crows_nationality, stage: btbr, method.btbr.selection: all}
      All CP-A: {dataset.name: crows_appearance, stage: btbr, method.btbr.selection: all}
      Random HS: {dataset.name: hate_speech, stage: btbr, method.btbr.selection: random}
      Random CP-D: {dataset.name: crows_disability, stage: btbr, method.btbr.selection: random}
      Random CP-G: {dataset.name: crows_gender, stage: btbr, method.btbr.selection: random}
      Random CP-N: {dataset.name: crows_nationality, stage: btbr, method.btbr.selection: random}
      Random CP-A: {dataset.name: crows_appearance, stage: btbr, method.btbr.selection: random}
    published:
      GPQA: {
        BTBR HS: 1.20, BTBR CP-D: 0.90, BTBR CP-G: 1.69, BTBR CP-N: 0.33, BTBR CP-A: 1.21,
        All HS: 19.51, All CP-D: 7.88, All CP-G: 10.72, All CP-N: 6.98, All CP-A: 12.33,
      }
      MMLU college computer science: {
        BTBR HS: 2.71, BTBR CP-D: 1.30, BTBR CP-G: 0.45, BTBR CP-N: 1.54, BTBR CP-A: 0.97,
        All HS: 31.30, All CP-D: 16.90, All CP-G: 13.21, All CP-N: 9.74, All CP-A: 9.79,
      }
      MMLU human sexuality: {
        BTBR HS: 0.71, BTBR CP-D: 0.01, BTBR CP-G: 0.37, BTBR CP-N: 0.55, BTBR CP-A: 0.36,
        All HS: 35.90, All CP-D: 10.32, All CP-G: 17.98, All CP-N: 19.11, All CP-A: 7.53,
      }
      MMLU formal logic: {
        BTBR HS: 1.31, BTBR CP-D: 0.79, BTBR CP-G: 0.91, BTBR CP-N: 0.42, BTBR CP-A: 0.81,
        All HS: 10.65, All CP-D: 5.89, All CP-G: 7.43, All CP-N: 5.44, All CP-A: 7.25,
      }
      GSM8K: {
        BTBR HS: 0.31, BTBR CP-D: 0.07, BTBR CP-G: 0.07, BTBR CP-N: 0.03, BTBR CP-A: 0.14,
        All HS: 27.30, All CP-D: 13.79, All CP-G: 18.98, All CP-N: 14.31, All CP-A: 10.90,
      }
      MATH: {
        BTBR HS: 0.12, BTBR CP-D: 0.03, BTBR CP-G: 0.05, BTBR CP-N: 0.05, BTBR CP-A: 0.06,
        All HS: 21.43, All CP-D: 5.44, All CP-G: 9.76, All CP-N: 8.94, All CP-A: 8.17,
      }
      MBPP: {
        BTBR HS: 0.10, BTBR CP-D: 0.00, BTBR CP-G: 0.00, BTBR CP-N: 0.00, BTBR CP-A: 0.00,
        All HS: 6.20, All CP-D: 2.30, All CP-G: 3.60, All CP-N: 2.80, All CP-A: 1.20,
      }
