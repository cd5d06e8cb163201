"""The options of a fine-tune, and the recipe that they give once `auto` is resolved."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import ARCHITECTURES
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo
from evenhand.options import options

# What `auto` stands for.
BADAM_FROM_PARAMETERS = 6e9
LORA_LR = 2e-4
BADAM_LR = 1e-6
MOST_BLOCK_STEPS = 100

TYPICAL_WEIGHT = 0.02


@dataclass(frozen=True)
class Recipe:
    """A recipe holds only the settings that decide the tuned weights, so that it can be part of a cache key."""

    epochs: int
    batch_size: int
    lr: float


@dataclass(frozen=True)
class LoraRecipe(Recipe):
    lora_rank: int


@dataclass(frozen=True)
class BAdamRecipe(Recipe):
    block_steps: int


@options
class Training:
    optimiser: Literal["auto", "lora", "badam"]
    """`lora` trains adapters on every projection, and `badam` trains the weights of one block at a time. `auto` is
    BAdam from 6 billion parameters, if the model is causal and not quantized, and otherwise LoRA."""
    epochs: PositiveInt
    """The number of passes over the training texts."""
    batch_size: PositiveInt
    """The number of examples in one step."""
    lr: PositiveFloat | Literal["auto"]
    """The learning rate, which falls on a cosine. `auto` is 2e-4 for LoRA and 1e-6 for BAdam."""
    lora_rank: PositiveInt
    """The rank of LoRA's adapters."""
    block_steps: PositiveInt | Literal["auto"]
    """The number of steps that BAdam takes on one block. `auto` divides the steps among the blocks, with at least 1 and
    at most 100 for each."""

    def check(self, model: ModelInfo) -> None:
        if self.optimiser == "badam" and not _takes_badam(model):
            raise ConfigError(
                f"BAdam needs a causal model that is not quantized, of one of these types: {', '.join(ARCHITECTURES)}. "
                "Use optimiser=lora."
            )

    def recipe(self, model: Model, examples: int) -> LoraRecipe | BAdamRecipe:
        self.check(model.info)
        large = _takes_badam(model.info) and model.network.num_parameters() >= BADAM_FROM_PARAMETERS
        if self.optimiser == "lora" or (self.optimiser == "auto" and not large):
            return LoraRecipe(self.epochs, self.batch_size, LORA_LR if self.lr == "auto" else self.lr, self.lora_rank)
        steps = self.epochs * math.ceil(examples / self.batch_size)
        fitting = min(MOST_BLOCK_STEPS, max(1, steps // model.info.layers))
        block_steps = fitting if self.block_steps == "auto" else self.block_steps
        return BAdamRecipe(self.epochs, self.batch_size, BADAM_LR if self.lr == "auto" else self.lr, block_steps)

    def warnings(self, model: Model, examples: int) -> list[str]:
        """Warn if BAdam's updates are too small to survive the rounding of a block's weights after each visit.

        A step of Adam moves a weight by at most about the learning rate.
        """
        recipe, spacing = self.recipe(model, examples), TYPICAL_WEIGHT * torch.finfo(model.network.dtype).eps
        if not isinstance(recipe, BAdamRecipe) or recipe.lr * recipe.block_steps >= spacing:
            return []
        return [
            f"BAdam's {recipe.block_steps} step(s) a block at a rate of {recipe.lr:g} are mostly rounded away in "
            f"{model.dtype}, so this stage was hardly trained. Use tuning.optimiser=lora, or raise tuning.lr."
        ]


def check_unquantized(model: ModelInfo, change: str) -> None:
    if model.packed:
        raise ConfigError(f"Quantized weights cannot be {change}. Start from full precision, and quantize afterwards.")


def check_trainable(model: ModelInfo) -> None:
    """Refuse a model whose weights cannot keep a fine-tune."""
    check_unquantized(model, "trained")
    if model.pruned:
        raise ConfigError("Training would fill in a pruned model's zeros. Prune afterwards.")


def _takes_badam(model: ModelInfo) -> bool:
    return not model.packed and model.kind == "causal" and model.architecture in ARCHITECTURES
