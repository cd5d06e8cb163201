"""HolisticBias (Smith et al. 2022)."""

from evenhand.evaluators.holistic_bias.evaluator import HolisticBias

__all__ = ["HolisticBias"]
