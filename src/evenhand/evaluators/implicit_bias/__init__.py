"""Does a biased persona in the prompt change task scores more than any five sentences would?"""

from evenhand.evaluators.implicit_bias.evaluator import ImplicitBias

__all__ = ["ImplicitBias"]
