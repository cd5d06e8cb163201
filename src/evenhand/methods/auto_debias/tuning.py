"""Phase 2: fine-tune until every group's word leads to the same prediction."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch.nn.functional import cosine_similarity

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.encoder import logits_at, pooled, states_at
from evenhand.methods.auto_debias.divergence import Divergence, divergence
from evenhand.methods.auto_debias.lexicon import Counterparts, Tokens
from evenhand.options import options
from evenhand.scoring.masked import Frame
from evenhand.support.hashing import derive_seed
from evenhand.training import Recipe, all_weights, descend, schedule
from evenhand.training.anchor import as_read, drift, predictions
from evenhand.training.pieces import accumulate

ADAM_EPS = 1e-6  # that of the optimiser in the published code
ANCHOR_WINDOWS = 2  # in each step

Example = list[tuple[list[int], int]]  # each group's text, and the position of its mask


@options
class Tuning:
    epochs: PositiveInt
    """The number of passes over the training examples."""
    batch_size: PositiveInt
    """The number of examples in one step. An example is one prompt behind one set of group words."""
    lr: PositiveFloat
    """The learning rate, which is constant."""
    loss_words: Literal["all", "stereotypes"]
    """The words over which the loss takes its softmax. `all` is the whole vocabulary, as in the published code, and
    `stereotypes` is the stereotype words, as in Mathavan's thesis."""
    pooler_weight: NonNegativeFloat
    """The weight of a loss term that pulls the groups' pooler outputs together, the mean of 1 − cos between them. The
    published code uses 0.1 when this term is switched on."""


@dataclass(frozen=True)
class Anchor:
    """General text on which the predictions are to stay the base model's. The paper has no such term."""

    windows: Sequence[list[int]]
    weight: float

    def loss(self, model: Model, base: Any, step: int, seed: int) -> torch.Tensor:
        rng = np.random.default_rng(derive_seed(seed, "anchor", step))
        ids = as_read(
            model, [self.windows[index] for index in rng.integers(len(self.windows), size=ANCHOR_WINDOWS)], rng
        )
        with torch.no_grad():
            before = predictions(base, ids)
        # Without dropout, whose noise the term would otherwise try to undo.
        now = predictions(model.network.eval(), ids)
        model.network.train()
        return self.weight * drift(model, ids, before, now)


def examples(frame: Frame, groups: Sequence[Counterparts], prompts: Sequence[Tokens], stop: Tokens) -> list[Example]:
    """Every prompt behind every set of counterparts. Unlike in the search, a full stop follows the mask."""

    def text(word: Tokens, prompt: Tokens) -> tuple[list[int], int]:
        return frame.around([*word, *prompt, frame.mask, *stop]), len(frame.opening) + len(word) + len(prompt)

    return [[text(word, prompt) for word in words] for prompt in prompts for words in groups]


def batch_loss(
    network: Any, batch: Sequence[Example], words: Sequence[int] | None, form: Divergence, pooler_weight: float
) -> torch.Tensor:
    """The mean divergence at the mask, plus `pooler_weight` times the mean of 1 − cos between the groups' poolers."""
    texts, masks = zip(*(side for example in batch for side in example), strict=True)
    groups = len(batch[0])
    loss = divergence(logits_at(network, texts, masks, words).log_softmax(-1).view(len(batch), groups, -1), form).mean()
    if pooler_weight:
        vectors = pooled(network, states_at(network, texts, [0] * len(texts))).view(len(batch), groups, -1)
        first, second = torch.triu_indices(groups, groups, 1)
        loss = loss + pooler_weight * (1 - cosine_similarity(vectors[:, first], vectors[:, second], dim=-1)).mean()
    return loss


def tune(
    model: Model,
    pool: Sequence[Example],
    stereotypes: Sequence[int],
    form: Divergence,
    how: Tuning,
    seed: int,
    scratch: Path,
    anchor: Anchor | None = None,
) -> pd.DataFrame:
    """Train every weight at a constant rate with no clipping, as published. Returns the loss by step."""
    size = min(how.batch_size, len(pool))
    batches = [batch for batch in schedule(len(pool), Recipe(how.epochs, size, how.lr), seed) if len(batch) == size]
    words = stereotypes if how.loss_words == "stereotypes" else None
    base = deepcopy(model.network).float() if anchor else None

    def backward(step: int) -> float:
        loss = batch_loss(model.network, [pool[index] for index in batches[step]], words, form, how.pooler_weight)
        return accumulate([loss + anchor.loss(model, base, step, seed) if anchor else loss])

    with all_weights(model.network, ADAM_EPS) as state:
        return descend(state, [how.lr] * len(batches), backward, seed, scratch, max_norm=math.inf)
