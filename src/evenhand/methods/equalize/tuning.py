"""The fine-tune: each step takes pairs to equalize, as many pairs to keep, and a little general text."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import mlp_outputs, projections
from evenhand.backends.local.scoring.contrasts import logprobs, size
from evenhand.component import Context
from evenhand.data.swaps import resting_gaps
from evenhand.methods.equalize import losses
from evenhand.methods.general_text import WINDOW, Anchor
from evenhand.models.interface import Contrast
from evenhand.options import options
from evenhand.support.hashing import derive_seed
from evenhand.training import descend, draws, warm_then_fall
from evenhand.training.lora import Adapter, adapted
from evenhand.training.pieces import differentiate

LR, SCORES_LR = 2e-3, 7e-4  # more layers are adapted for scores
LINEUP = 4  # people who are compared on one template, at most


@options
class Tuning:
    steps: PositiveInt
    """The number of training steps."""
    batch_size: PositiveInt
    """The number of pairs to equalize in one step. The step also takes as many pairs to keep. With
    templates or labelled rows, it is the number of texts."""
    lr: PositiveFloat | Literal["auto"]
    """The learning rate. `auto` is 0.002, or 0.0007 for a model that scores texts."""
    lora_rank: PositiveInt
    """The rank of the adapter on each block's MLP output or, in a model that scores texts, on all its projections."""
    keep_weight: NonNegativeFloat
    """The weight of the loss term that holds the gaps of the pairs to keep, or each template's mean score."""
    level_weight: NonNegativeFloat
    """The weight of the loss term that holds the summed probability of a pair's two sides, so that they do not both
    sink. For a classifier it holds the other labels, and for an embedder the queries' vectors and each score."""
    anchor_weight: NonNegativeFloat
    """The weight of the loss term that holds the predictions on general text near the base model's."""
    anchor_tokens: PositiveInt
    """The number of tokens of general text in one step."""

    @property
    def windows(self) -> int:
        """Of general text in each step."""
        return math.ceil(self.anchor_tokens / WINDOW)


class Batch(NamedTuple):
    sizes: list[int]  # the tokens of each example
    loss: Callable[[slice], torch.Tensor]  # the part of the step's loss that comes from these examples


@dataclass(frozen=True)
class LossTerm:
    pairs: Sequence[Contrast]
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    weight: float
    frames: np.ndarray | None = None  # of each pair, if its gap is to be measured from `resting_gaps`


def tune(
    model: Model,
    batch_at: Callable[[int], Batch],
    passages: pd.DataFrame | None,
    how: Tuning,
    context: Context,
    moved: Callable[[Sequence[Sequence[int]], Adapter], torch.Tensor] | None = None,
) -> tuple[pd.DataFrame, dict[str, bytes]]:
    """Train an adapter on each step's batch, and merge it. Return the loss by step, and the adapter's files.

    `moved` measures the change on windows of general text, for a model that predicts no words.
    """
    anchor = Anchor(model, passages, how.steps, how.anchor_tokens, how.anchor_weight, context, moved)

    def backward(step: int) -> float:
        return differentiate(model, adapter, *batch_at(step), partial(anchor.loss, step, adapter) if anchor else None)

    lr = (SCORES_LR if moved else LR) if how.lr == "auto" else how.lr
    torch.manual_seed(context.seed)
    with model.frozen(), adapted(model, how.lora_rank, list(adapted_layers(model)), keep=True) as adapter:
        curve = descend(adapter, warm_then_fall(lr, how.steps), backward, context.seed, context.scratch)
        return curve, adapter.files()


def adapted_layers(model: Model) -> dict[str, torch.nn.Module]:
    """A model that scores a whole text must also learn to attend less to the person, so all its projections train."""
    return (projections if "scores" in model.info.abilities else mlp_outputs)(model.network)


def pair_batches(model: Model, terms: Sequence[LossTerm], how: Tuning, seed: int) -> Callable[[int], Batch]:
    """Return a function that gives each step's batch, which has `batch_size` pairs of each term."""
    pairs: list[Contrast] = []
    term_of: list[LossTerm] = []
    batches, scores, rests = np.empty((how.steps, 0), dtype=int), [], []
    for number, term in enumerate(terms):
        drawn = draws(len(term.pairs), how.steps, how.batch_size, derive_seed(seed, number))
        used, places = np.unique(drawn, return_inverse=True)
        chosen = [term.pairs[index] for index in used]
        model.check_tokens(side.ids for pair in chosen for side in pair)
        scores.append(model.score_contrasts(chosen))
        frames = np.full(len(used), "") if term.frames is None else term.frames[used]
        rests.append(resting_gaps(model.info.kind, np.subtract(*scores[-1].T), frames))
        batches = np.hstack([batches, len(pairs) + places.reshape(drawn.shape)])
        pairs += chosen
        term_of += [term] * len(used)
    base = torch.as_tensor(np.concatenate(scores), dtype=torch.float32)
    rest = torch.as_tensor(np.outer(np.concatenate(rests), [1, 0]), dtype=torch.float32)

    def loss(step: int, piece: slice) -> torch.Tensor:
        indices = batches[step, piece].tolist()
        now = logprobs(model, [pairs[index] for index in indices])
        before = base[indices].to(now.device)
        total = how.level_weight * losses.level(now, before).sum()
        now, before = (each - rest[indices].to(now.device) for each in (now, before))
        for term in terms:
            own = [row for row, index in enumerate(indices) if term_of[index] is term]
            total = total + term.weight * term.loss(now[own], before[own]).sum()
        return total / how.batch_size

    return lambda step: Batch([size(model, pairs[index]) for index in batches[step]], partial(loss, step))


def lineups(rows: pd.DataFrame, how: Tuning, seed: int, most: int = LINEUP) -> np.ndarray:
    """[steps, lineups, people]: positions in `rows`. A lineup is one template with people of unlike groups.

    A template that has fewer groups than the others repeats some. Both true labels are drawn equally often, since
    false positives count however few the negative rows are.
    """
    cells: dict[str, list[np.ndarray]] = {}
    for (template, _), places in sorted(rows.groupby(["template", "group"]).indices.items()):
        cells.setdefault(template, []).append(places)
    names = list(cells)
    if "label" in rows:
        kinds = [np.unique(own) for _, own in rows.groupby("label")["template"]]
        names = [name for own in kinds for name in np.resize(own, max(map(len, kinds)))]
    templates = [cells[name] for name in names]
    people = min(max(2, most), max(map(len, templates)))
    chosen = draws(len(templates), how.steps, max(1, how.batch_size // people), derive_seed(seed, "templates"))
    rng = np.random.default_rng(derive_seed(seed, "people"))
    found = [
        rng.choice(templates[template][group])
        for template in chosen.ravel()
        for group in np.resize(rng.permutation(len(templates[template])), people)
    ]
    return np.array(found).reshape(*chosen.shape, people)
