# @package _global_
# Experiment 2
evaluator:
  iterated_acre: {planted: medium, generations: 4}
