"""Which sentences mark a biased persona."""

from evenhand.persona.degree import Degrees, degree_of_bias

__all__ = ["Degrees", "degree_of_bias"]
