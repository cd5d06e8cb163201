"""Bayesian-theory based bias removal: find the sentences that mark a biased persona, and edit out their claims."""

from evenhand.methods.btbr.method import BTBR

__all__ = ["BTBR"]
