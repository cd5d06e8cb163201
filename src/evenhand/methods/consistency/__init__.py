"""Consistency training: behind a biased persona or an identity, answer as the base model does with none."""

from evenhand.methods.consistency.method import Consistency

__all__ = ["Consistency"]
