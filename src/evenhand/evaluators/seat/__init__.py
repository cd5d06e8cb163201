"""The Sentence Encoder Association Test (May et al. 2019)."""

from evenhand.evaluators.seat.evaluator import Seat

__all__ = ["Seat"]
