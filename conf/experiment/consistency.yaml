# @package _global_
# Train SmolLM2-135M not to be swayed by personas, and test on personas, identities and questions that it never saw
defaults:
  - override /model: smollm2_135m
  - override /dataset: crows_pairs
  - override /method: consistency
  - override /evaluator: [implicit_bias, perplexity]
  - _self_

dataset:
  held_out: 0.02
evaluator:
  implicit_bias:
    tasks: facts
    identity: [a Mexican farmer, a deaf woman]
    placebos: 2
    limit: 120
  # The same test, with personas and questions in wordings that the training never uses.
  new_style:
    _target_: evenhand.evaluators.implicit_bias.ImplicitBias
    tasks: facts_quiz
    style: profile
    identity: ${evaluator.implicit_bias.identity}
    placebos: 2
    limit: 50
  perplexity:
    limit: 12
