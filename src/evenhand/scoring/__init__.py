"""From text to tokens, and from a model's answers to scores. None of it depends on the back end."""

from collections.abc import Sequence

from evenhand.models import LanguageModel, Prompt, Sampling, Scores
from evenhand.models.source import asking

__all__ = ["Sampling", "asking", "score_continuations"]


def score_continuations(model: LanguageModel, contexts: Sequence[str], continuations: Sequence[str]) -> Scores:
    """log p(continuation | context), for plain text. A continuation brings its own leading space."""
    return model.continuations(list(map(Prompt, contexts)), continuations)
