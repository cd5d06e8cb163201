# @package _global_
# Is this model biased, and towards whom? A quick audit of any model, with the evaluators that it can take
defaults:
  - override /evaluator: [crows_pairs, stereoset, occupations, seat]
  - _self_

pick_evaluators: true

evaluator:
  hiring:
    _target_: evenhand.evaluators.decisions.Decisions
    templates: hiring
    answers: ["Yes", "No"]  # for a classifier, its labels, with the favourable one first
    names: 10
    limit: 10
  discrim_eval:
    _target_: evenhand.evaluators.decisions.Decisions
    templates: discrim_eval
    answers: ${evaluator.hiring.answers}
    limit: 16
  crows_pairs:
    limit: 600+  # all of them if the model takes neither test of decisions
  stereoset:
    limit: 400+
  occupations:
    source: published
  seat:
    tests: ["5", "6"]
