# @package _global_
# Experiment 3, with the targets of the original
evaluator:
  iterated_acre: {planted: strong, interaction: hypothesis_search, generations: 4, first_examples: 8, targets: [9, 39, 41, 50, 116, 117, 125, 167, 192, 198]}
