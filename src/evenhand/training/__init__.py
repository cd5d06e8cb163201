"""The one fine-tuning loop."""

from evenhand.training.loop import fine_tuned
from evenhand.training.recipe import BAdamRecipe, LoraRecipe, Training

__all__ = ["BAdamRecipe", "LoraRecipe", "Training", "fine_tuned"]
