"""The one fine-tuning loop."""

from evenhand.training.loop import Training, fine_tuned

__all__ = ["Training", "fine_tuned"]
