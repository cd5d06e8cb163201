"""The interface through which evaluators ask a model, and a model's facts as plain data."""

import importlib
from typing import TYPE_CHECKING

from evenhand.models.info import Ability, Kind, ModelInfo, Part
from evenhand.models.interface import LanguageModel, Prompt, Sampling, Scores
from evenhand.models.spec import ModelSpec

__all__ = [
    "Ability",
    "Kind",
    "LanguageModel",
    "Model",
    "ModelInfo",
    "ModelSpec",
    "Part",
    "Prompt",
    "Sampling",
    "Scores",
]

if TYPE_CHECKING:
    from evenhand.backends.local import Model
else:

    def __getattr__(name: str) -> object:
        """`Model` holds weights, so its back end, and torch, are imported only for code that asks for it."""
        if name == "Model":
            return importlib.import_module("evenhand.backends.local").Model
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
