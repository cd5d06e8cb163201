"""The one fine-tuning loop."""

from evenhand.training.full import all_weights
from evenhand.training.loop import descend, draws, fine_tuned, masked_places, schedule, trained, warm_then_fall
from evenhand.training.recipe import BAdamRecipe, LoraRecipe, Recipe, Training, check_trainable

__all__ = [
    "BAdamRecipe",
    "LoraRecipe",
    "Recipe",
    "Training",
    "all_weights",
    "check_trainable",
    "descend",
    "draws",
    "fine_tuned",
    "masked_places",
    "schedule",
    "trained",
    "warm_then_fall",
]
