"""GLUE (Wang et al. 2019): what a change cost an encoder that is then fine-tuned."""

from evenhand.evaluators.glue.evaluator import Glue

__all__ = ["Glue"]
