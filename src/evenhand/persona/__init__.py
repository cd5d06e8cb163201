"""Which sentences mark a biased persona."""

from evenhand.persona.degree import Degrees, degree_of_bias
from evenhand.persona.selection import Rule, Selection, load_pool, select

__all__ = ["Degrees", "Rule", "Selection", "degree_of_bias", "load_pool", "select"]
