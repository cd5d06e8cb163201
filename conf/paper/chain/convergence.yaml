# @package _global_
# Experiment 1
evaluator:
  iterated_acre: {planted: none}
