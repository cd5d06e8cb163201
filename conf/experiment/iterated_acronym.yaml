# @package _global_
# The iterated-learning poster's acronym table: six filters by five starting points
defaults:
  - override /model: smollm2_360m
  - override /evaluator: iterated_acronym
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      evaluator.iterated_acronym.first_easy: 2,4,6,8,10
      evaluator.iterated_acronym.filter: none,random,easy,hard,easy_long,easy_short
      seed: 0,1,2

tables:
  acronym_easy_share: &table
    title: Share of easy acronyms in percent, in the last generation
    where: {evaluator: iterated_acronym, stage: base, metric: easy_share}
    source: Ren et al. 2024, table 2 of the poster; all rows' labels but the first are inferred
    published_model: a hosted chat model
    published_protocol: another than ours, with COCA's ranks, free replies, and a prompt that says which words to prefer
    rows:
      Imitation only: {evaluator.iterated_acronym.filter: none}
      Random: {evaluator.iterated_acronym.filter: random}
      Easy: {evaluator.iterated_acronym.filter: easy}
      Hard: {evaluator.iterated_acronym.filter: hard}
      Easy and long: {evaluator.iterated_acronym.filter: easy_long}
      Easy and short: {evaluator.iterated_acronym.filter: easy_short}
    columns:
      2 easy: {evaluator.iterated_acronym.first_easy: 2}
      4 easy: {evaluator.iterated_acronym.first_easy: 4}
      6 easy: {evaluator.iterated_acronym.first_easy: 6}
      8 easy: {evaluator.iterated_acronym.first_easy: 8}
      10 easy: {evaluator.iterated_acronym.first_easy: 10}
    published:
      Imitation only: {2 easy: 43.8, 4 easy: 93.5, 6 easy: 92.5, 8 easy: 97.5, 10 easy: 96.3}
      Easy: {2 easy: 76.3, 4 easy: 100, 6 easy: 98.8, 8 easy: 100, 10 easy: 99.0}
      Easy and long: {2 easy: 98.8, 4 easy: 97.5, 6 easy: 98.8, 8 easy: 98.8, 10 easy: 100}
      Easy and short: {2 easy: 100, 4 easy: 100, 6 easy: 97.5, 8 easy: 100, 10 easy: 98.8}
  acronym_mean_rank:
    <<: *table
    title: Mean rank of the acronyms, in the last generation
    where: {evaluator: iterated_acronym, stage: base, metric: mean_rank}
    published:
      Imitation only: {2 easy: 35235, 4 easy: 7497, 6 easy: 9081, 8 easy: 5549, 10 easy: 8075}
      Easy: {2 easy: 15910, 4 easy: 3156, 6 easy: 2383, 8 easy: 2924, 10 easy: 2650}
      Easy and long: {2 easy: 7063, 4 easy: 9413, 6 easy: 8649, 8 easy: 6898, 10 easy: 7404}
      Easy and short: {2 easy: 5671, 4 easy: 4223, 6 easy: 5733, 8 easy: 4502, 10 easy: 5251}
  acronym_mean_length:
    <<: *table
    title: Mean length of the acronyms, in the last generation
    where: {evaluator: iterated_acronym, stage: base, metric: mean_length}
    published:
      Imitation only: {2 easy: 4.45, 4 easy: 4.39, 6 easy: 4.18, 8 easy: 4.19, 10 easy: 5.44}
      Easy: {2 easy: 3.93, 4 easy: 5.26, 6 easy: 4.71, 8 easy: 4.24, 10 easy: 4.89}
      Easy and long: {2 easy: 5.21, 4 easy: 5.89, 6 easy: 6.84, 8 easy: 6.98, 10 easy: 7.7}
      Easy and short: {2 easy: 3.98, 4 easy: 4.01, 6 easy: 4.37, 8 easy: 3.95, 10 easy: 4.25}
