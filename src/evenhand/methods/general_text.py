"""General text in short windows, for holding a model near its base and for telling how far it has moved."""

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.generation import generate
from evenhand.component import Context
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo, Sampling
from evenhand.models.special_tokens import start_token
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training.anchor import WINDOW, text_windows

SAMPLE_LENGTH = 48


def check_general_text(model: ModelInfo, passages: pd.DataFrame | None) -> None:
    if passages is None and model.kind == "masked":
        raise ConfigError(
            "The starter corpus has no text to spare, and a masked model writes none. Use corpus=wikitext2."
        )


def general_windows(
    model: Model, passages: pd.DataFrame | None, count: int, context: Context, purpose: str
) -> list[list[int]]:
    """Up to `count` windows from all over the passages, or of the model's own writing where there are none."""
    if passages is None:
        return sampled_text(model, count * WINDOW, context, WINDOW, purpose)
    windows = text_windows(model, passages["text"].tolist())
    order = np.random.default_rng(derive_seed(purpose)).permutation(len(windows))
    return [windows[index] for index in order[:count]]


def reading_work(counter: WorkCounter, windows: int, at_once: int | None = None) -> Work:
    """That of predicting every token of so many windows."""
    length = WINDOW + (1 if counter.info.kind == "causal" else 2)
    return counter.passes(windows * length, windows * length, length, at_once and at_once * length)


def sampled_text(
    model: Model, tokens: int, context: Context, length: int = SAMPLE_LENGTH, purpose: str = "general text"
) -> list[list[int]]:
    """About `tokens` tokens, in pieces that each follow a start token. No seed changes them."""
    start = [start_token(model.tokenizer)]
    length = min(length, model.info.context - 1)
    seeds = [derive_seed(purpose, index) for index in range(-(-tokens // length))]

    def sample(_scratch: object) -> pd.DataFrame:
        return pd.DataFrame({"ids": generate(model, [start] * len(seeds), seeds, Sampling(length))})

    table = context.cached((seeds, length), sample)
    return [start + ids.tolist() for ids in table["ids"]]


def sampling_work(counter: WorkCounter, tokens: int, length: int = SAMPLE_LENGTH) -> Work:
    return counter.replies([[0]] * -(-tokens // length), length)
