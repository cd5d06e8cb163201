"""Measure and mitigate social bias in language models."""

from evenhand.api import Results, run
from evenhand.errors import EvenhandError

__all__ = ["EvenhandError", "Results", "run"]
