"""Iterated learning in the weights."""

from evenhand.methods.self_train.method import SelfTrain

__all__ = ["SelfTrain"]
