# @package _global_
# Iterated learning on ACRE: convergence, a planted prior bias, and four kinds of interaction
defaults:
  - /paper/chain: convergence
  - override /model: smollm2_360m
  - override /evaluator: iterated_acre
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      paper/chain: "convergence,planted_control,planted_weak,planted_medium,planted_strong,\
        interaction_none,interaction_self_refine,interaction_hypothesis_search,interaction_exact"
      seed: 0,1,2

tables:
  acre_interaction:
    title: ACRE with the strong sentence, in the last generation (percent)
    where: {evaluator: iterated_acre, stage: base, evaluator.iterated_acre.first_examples: 8}
    rows:
      Imitation only: {evaluator.iterated_acre.interaction: none}
      Self-refine: {evaluator.iterated_acre.interaction: self_refine}
      Hypothesis search: {evaluator.iterated_acre.interaction: hypothesis_search}
      Exact filter: {evaluator.iterated_acre.interaction: exact}
    columns:
      Trials explained: {metric: explained}
      Screen off: {metric: screen_off}
      Both: {metric: explained_and_off}
      "Exact agent: trials explained": {metric: exact_explained}
      "Exact agent: screen off": {metric: exact_screen_off}
      "Exact agent: both": {metric: exact_explained_and_off}
