"""General text in short windows, for holding a model near its base and for telling how far it has moved."""

import math
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import pandas as pd
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.generation import generate
from evenhand.component import Context
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo, Sampling
from evenhand.models.special_tokens import start_token
from evenhand.scoring.masked import Frame
from evenhand.scoring.tokens import pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import derive_seed
from evenhand.training import draws
from evenhand.training.anchor import as_read, drift, predictions
from evenhand.training.lora import Adapter

WINDOW = 32  # tokens
SAMPLE_LENGTH = 48
SAMPLED_WINDOWS = 48  # at most, since a model's own text is slow to make


def check_general_text(model: ModelInfo, passages: pd.DataFrame | None) -> None:
    if passages is None and model.kind != "causal":
        raise ConfigError("The starter corpus has no text to spare, and this model writes none. Use corpus=wikitext2.")


def frame_of(model: Model) -> Frame:
    """Return the special tokens that a causal or a masked model expects around a text."""
    return Frame.of(model.tokenizer) if model.info.kind == "masked" else Frame((start_token(model.tokenizer),), (), -1)


def text_windows(model: Model, texts: Sequence[str]) -> list[list[int]]:
    """Join the texts and cut them into windows of one length, each with the model's special tokens around it."""
    frame, ids = frame_of(model), list(chain.from_iterable(pieces(model.tokenizer, texts)))
    size = min(WINDOW, len(ids), model.info.context - len(frame.around([])))
    return [frame.around(ids[start : start + size]) for start in range(0, len(ids) - size + 1, size)]


def general_windows(
    model: Model, passages: pd.DataFrame | None, count: int, context: Context, purpose: str
) -> list[list[int]]:
    """Draw up to `count` windows from the passages. If there are no passages, the model writes the windows."""
    if passages is None:
        return sampled_text(model, count * WINDOW, context, WINDOW, purpose)
    windows = text_windows(model, passages["text"].tolist())
    order = np.random.default_rng(derive_seed(purpose)).permutation(len(windows))
    return [windows[index] for index in order[:count]]


class Anchor:
    """The loss term that holds a model with an adapter near its base on general text. It is false if it has no weight.

    `moved` measures the change on windows of that text, for a model that predicts no words.
    """

    def __init__(
        self,
        model: Model,
        passages: pd.DataFrame | None,
        steps: int,
        tokens: int,
        weight: float,
        context: Context,
        moved: Callable[[Sequence[Sequence[int]], Adapter], torch.Tensor] | None = None,
    ) -> None:
        self.model, self.weight, self.seed, self.moved = model, weight, context.seed, moved
        each = math.ceil(tokens / WINDOW)
        count = steps * each if passages is not None else min(steps, SAMPLED_WINDOWS)
        self.text = general_windows(model, passages, count, context, "anchor") if weight else []
        model.check_tokens(self.text)
        self.order = draws(max(1, len(self.text)), steps, each, derive_seed(context.seed, "text"))

    def __bool__(self) -> bool:
        return bool(self.text)

    def at(self, step: int) -> list[list[int]]:
        return [self.text[index] for index in self.order[step]] if self else []

    def loss(self, step: int, adapter: Adapter) -> torch.Tensor:
        model, windows = self.model, self.at(step)
        if self.moved:
            return self.weight * self.moved(windows, adapter)
        ids = as_read(model, windows, np.random.default_rng(derive_seed(self.seed, "masks", step)))
        with torch.no_grad(), adapter.off():
            before = predictions(model.network, ids)
        return self.weight * drift(model, ids, before, predictions(model.network, ids))


def reading_work(counter: WorkCounter, windows: int, at_once: int | None = None) -> Work:
    """Estimate the work of predicting every token of this number of windows."""
    length = WINDOW + (1 if counter.info.kind == "causal" else 2)
    return counter.passes(windows * length, windows * length, length, at_once and at_once * length)


def sampled_text(
    model: Model, tokens: int, context: Context, length: int = SAMPLE_LENGTH, purpose: str = "general text"
) -> list[list[int]]:
    """Have the model write about `tokens` tokens, in pieces that follow a start token. The run's seed is unused."""
    start = [start_token(model.tokenizer)]
    length = min(length, model.info.context - 1)
    seeds = [derive_seed(purpose, index) for index in range(-(-tokens // length))]

    def sample(_scratch: object) -> pd.DataFrame:
        return pd.DataFrame({"ids": generate(model, [start] * len(seeds), seeds, Sampling(length))})

    table = context.cached((seeds, length), sample)
    return [start + ids.tolist() for ids in table["ids"]]


def sampling_work(counter: WorkCounter, tokens: int) -> Work:
    return counter.replies([[0]] * -(-tokens // SAMPLE_LENGTH), SAMPLE_LENGTH)
