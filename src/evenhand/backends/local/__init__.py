"""A model whose weights are here, run by transformers."""

from evenhand.backends.local.checkpoint import Checkpoint
from evenhand.backends.local.model import Model

__all__ = ["Checkpoint", "Model"]
