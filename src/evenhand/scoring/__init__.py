"""Text to numbers: likelihoods and generation."""

from evenhand.scoring.generation import Sampling, generate
from evenhand.scoring.likelihood import Scores, score, score_continuations, score_texts

__all__ = ["Sampling", "Scores", "generate", "score", "score_continuations", "score_texts"]
