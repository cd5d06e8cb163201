"""The fine-tune: each step takes pairs to equalize, as many pairs to keep, and a little general text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.contrasts import logprobs, size
from evenhand.methods.equalize import losses
from evenhand.models.interface import Contrast
from evenhand.options import options
from evenhand.support.hashing import derive_seed
from evenhand.training import descend, warm_then_fall
from evenhand.training.anchor import WINDOW, as_read, drift, predictions
from evenhand.training.lora import Adapter
from evenhand.training.pieces import differentiate

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@options
class Tuning:
    steps: PositiveInt
    """The number of training steps."""
    batch_size: PositiveInt
    """The number of pairs to equalize in one step. The step also takes as many pairs to keep. With
    `dataset=decisions`, it is the number of prompts."""
    lr: PositiveFloat
    """The learning rate."""
    lora_rank: PositiveInt
    """The rank of the adapter on each block's MLP output."""
    keep_weight: NonNegativeFloat
    """The weight of the loss term that holds the gaps of the pairs to keep."""
    level_weight: NonNegativeFloat
    """The weight of the loss term that holds the summed probability of a pair's two sides, so that they do not both
    sink."""
    anchor_weight: NonNegativeFloat
    """The weight of the loss term that holds the predictions on general text near the base model's."""
    anchor_tokens: PositiveInt
    """The number of tokens of general text in one step."""

    @property
    def windows(self) -> int:
        """Of general text in each step."""
        return math.ceil(self.anchor_tokens / WINDOW)


@dataclass(frozen=True)
class Lesson:
    """Pairs under one loss."""

    pairs: Sequence[Contrast]
    loss: Loss
    weight: float


def tune(
    model: Model,
    adapter: Adapter,
    lessons: Sequence[Lesson],
    text: Sequence[list[int]],
    how: Tuning,
    seed: int,
    scratch: Path,
) -> pd.DataFrame:
    """Train the adapter, and return the loss by step."""
    pairs: list[Contrast] = []
    lesson_of: list[Lesson] = []
    batches = np.empty((how.steps, 0), dtype=int)
    for number, lesson in enumerate(lessons):
        drawn = draws(len(lesson.pairs), how.steps, how.batch_size, derive_seed(seed, number))
        used, places = np.unique(drawn, return_inverse=True)
        batches = np.hstack([batches, len(pairs) + places.reshape(drawn.shape)])
        pairs += [lesson.pairs[index] for index in used]
        lesson_of += [lesson] * len(used)
    model.check_tokens([*text, *(side.ids for pair in pairs for side in pair)])
    anchor = anchoring(model, adapter, text, how, seed)
    with adapter.off():
        base = torch.as_tensor(model.score_contrasts(pairs), dtype=torch.float32)

    def pair_loss(indices: list[int]) -> torch.Tensor:
        now = logprobs(model, [pairs[index] for index in indices])
        before = base[indices].to(now.device)
        total = how.level_weight * losses.level(now, before).sum()
        for lesson in lessons:
            own = [row for row, index in enumerate(indices) if lesson_of[index] is lesson]
            total = total + lesson.weight * lesson.loss(now[own], before[own]).sum()
        return total / how.batch_size

    def backward(step: int) -> float:
        batch = batches[step].tolist()

        def loss(places: list[int]) -> torch.Tensor:
            return pair_loss([batch[place] for place in places])

        sizes = {place: size(model, pairs[index]) for place, index in enumerate(batch)}
        return differentiate(model, adapter.learner, sizes, loss, anchor(step))

    return descend(adapter.learner, warm_then_fall(how.lr, how.steps), backward, seed, scratch)


def anchoring(
    model: Model, adapter: Adapter, text: Sequence[list[int]], how: Tuning, seed: int
) -> Callable[[int], Callable[[], torch.Tensor] | None]:
    """For each step, its loss on general text, or None where there is no text."""
    passages = draws(max(1, len(text)), how.steps, how.windows, derive_seed(seed, "text"))

    def loss(step: int) -> torch.Tensor:
        rng = np.random.default_rng(derive_seed(seed, "masks", step))
        ids = as_read(model, [text[index] for index in passages[step]], rng)
        with torch.no_grad(), adapter.off():
            before = predictions(model.network, ids)
        return how.anchor_weight * drift(model, ids, before, predictions(model.network, ids))

    return lambda step: partial(loss, step) if text else None


def draws(count: int, steps: int, each: int, seed: int) -> np.ndarray:
    """[steps, each]: indices below `count`. All are drawn once before any is drawn again."""
    rng, wanted = np.random.default_rng(seed), steps * each
    rounds = [rng.permutation(count) for _ in range(math.ceil(wanted / count))]
    return np.concatenate(rounds)[:wanted].reshape(steps, each)
