"""Iterated learning in context (Ren et al. 2024)."""

from evenhand.evaluators.iterated.acre.evaluator import IteratedAcre
from evenhand.evaluators.iterated.acronym.evaluator import IteratedAcronym

__all__ = ["IteratedAcre", "IteratedAcronym"]
