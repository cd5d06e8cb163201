"""Fine-tuning that a killed job resumes to the same weights."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.batches import pad
from evenhand.errors import MethodError
from evenhand.scoring.masked import Frame
from evenhand.support.hashing import derive_seed
from evenhand.support.losses import announce_losses
from evenhand.support.progress import progress
from evenhand.training.badam import badam
from evenhand.training.learner import Learner
from evenhand.training.lora import lora
from evenhand.training.pieces import differentiate
from evenhand.training.recipe import LoraRecipe, Recipe, Training

SAVE_SECONDS = 60.0
MAX_GRADIENT_NORM = 1.0
WARM_UP = 0.1  # of the steps, as in BERT's own fine-tuning
MASKED_SHARE = 0.15
IGNORED = -100  # a target that cross_entropy skips

Example = tuple[list[int], list[int]]  # input tokens, and the target at each


@contextmanager
def fine_tuned(
    model: Model,
    sequences: Sequence[Sequence[int]],
    how: Training,
    seed: int,
    scratch: Path,
    starts: Sequence[int] | None = None,
    keep: bool = False,
) -> Iterator[pd.DataFrame]:
    """Inside the block the model is tuned as it was pre-trained; after it, only with `keep`.

    A causal model learns each sequence from position `starts` on, by default 1. Yields the loss by step.
    """
    model.check_tokens(sequences)

    def backward(learner: Learner, batch: np.ndarray) -> float:
        order = sorted(batch, key=lambda i: len(sequences[i]), reverse=True)
        if model.info.kind == "masked":
            return _backward(model, learner, [_masked_tokens(sequences[i], Frame.of(model.tokenizer)) for i in order])
        return _backward(model, learner, [_next_tokens(sequences[i], starts[i] if starts else 1) for i in order])

    with trained(model, len(sequences), backward, how, seed, scratch, keep) as losses:
        yield losses


@contextmanager
def trained(
    model: Model,
    examples: int,
    backward: Callable[[Learner, np.ndarray], float],
    how: Training,
    seed: int,
    scratch: Path,
    keep: bool = False,
    dropout: bool = True,
) -> Iterator[pd.DataFrame]:
    """The same for any loss. `backward` gets the numbers of a batch's examples, and is otherwise as in `descend`."""
    recipe = how.recipe(model, examples)
    torch.manual_seed(seed)
    if isinstance(recipe, LoraRecipe):
        tuning = lora(model, recipe.lora_rank, keep)
    else:
        tuning = badam(model, recipe.block_steps, seed, keep)
    batches = schedule(examples, recipe, seed)
    rates = [recipe.lr * (1 + math.cos(math.pi * step / len(batches))) / 2 for step in range(len(batches))]
    with model.frozen(), tuning as learner:
        try:
            model.network.train(dropout)
            losses = descend(learner, rates, lambda step: backward(learner, batches[step]), seed, scratch)
        finally:
            model.network.eval()
        yield losses


def schedule(count: int, how: Recipe, seed: int) -> list[np.ndarray]:
    """The examples of each step."""
    rng = np.random.default_rng(seed)
    cuts = range(how.batch_size, count, how.batch_size)
    return [batch for _ in range(how.epochs) for batch in np.split(rng.permutation(count), cuts)]


def warm_then_fall(lr: float, steps: int) -> Sequence[float]:
    """The rate of each step: linearly up, and then down towards zero."""
    rising = int(WARM_UP * steps)
    return [lr * min((step + 1) / (rising + 1), (steps - step) / (steps - rising)) for step in range(steps)]


def descend(
    learner: Learner,
    rates: Sequence[float],
    backward: Callable[[int], float],
    seed: int,
    scratch: Path,
    max_norm: float = MAX_GRADIENT_NORM,
) -> pd.DataFrame:
    """Take one step at each learning rate. `backward(step)` leaves the gradient and returns the loss.

    Returns the loss by step.
    """
    losses = learner.resume(scratch)
    due = time.monotonic() + SAVE_SECONDS
    for step in progress("Fine-tuning", range(len(losses), len(rates)), unit="steps"):
        torch.manual_seed(derive_seed(seed, step))  # dropout must not depend on where a job resumed
        learner.begin(step)
        learner.optimiser.zero_grad()
        loss = backward(step)
        norm = torch.nn.utils.get_total_norm([each.grad for each in learner.parameters if each.grad is not None])
        if not math.isfinite(loss) or not norm.isfinite():
            raise MethodError(f"Fine-tuning diverged at step {step + 1}; the weights are intact. Lower its lr.")
        if math.isfinite(max_norm):
            torch.nn.utils.clip_grads_with_norm_(learner.parameters, max_norm, norm)
        learner.update(rates[step])
        losses.append(loss)
        announce_losses(seed, losses)
        if (now := time.monotonic()) >= due:
            learner.save(scratch, losses)
            due = now + SAVE_SECONDS * max(1, time.monotonic() - now)  # a large state is saved less often
    learner.finish()
    return pd.DataFrame({"step": range(1, len(losses) + 1), "loss": losses})


def _next_tokens(ids: Sequence[int], start: int) -> Example:
    return list(ids[:-1]), [IGNORED] * (start - 1) + list(ids[start:])


def _masked_tokens(ids: Sequence[int], frame: Frame) -> Example:
    inputs, targets = list(ids), [IGNORED] * len(ids)
    for place in masked_places(len(ids)).tolist():
        inputs[place], targets[place] = frame.mask, ids[place]
    return inputs, targets


def masked_places(length: int) -> torch.Tensor:
    """A random share of a masked model's text, without the special token at each end."""
    return 1 + torch.randperm(length - 2)[: max(1, int(MASKED_SHARE * length))]


def _backward(model: Model, learner: Learner, rows: Sequence[Example]) -> float:
    """Leave the gradient of the mean token loss of `rows` (longest first), taken in pieces that fit."""
    tokens = sum(target != IGNORED for _, targets in rows for target in targets)

    def loss(piece: list[int]) -> torch.Tensor:
        inputs, wanted = zip(*(rows[index] for index in piece), strict=True)
        ids, mask = pad(inputs, model.device)
        logits = model.network(input_ids=ids, attention_mask=mask, **model.uncached).logits
        targets = pad(wanted, model.device)[0].masked_fill(mask == 0, IGNORED).to(logits.device)
        return cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum") / tokens

    return differentiate(model, learner, {at: len(ids) + 1 for at, (ids, _) in enumerate(rows)}, loss, padded=True)
