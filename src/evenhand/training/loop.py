"""Fine-tuning that a killed job resumes to the same weights."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.batches import pad
from evenhand.errors import MethodError
from evenhand.patches.cuda import deterministic
from evenhand.scoring.masked import Frame
from evenhand.support.hashing import derive_seed
from evenhand.support.losses import announce_losses
from evenhand.support.progress import progress
from evenhand.training.badam import badam
from evenhand.training.lora import adapted
from evenhand.training.pieces import differentiate
from evenhand.training.recipe import LoraRecipe, Recipe, Training
from evenhand.training.state import TrainState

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
    """Fine-tune the model with its pre-training loss, and yield the loss by step.

    The weights are put back when the block ends, unless `keep` is set. A causal model learns each sequence from its
    position in `starts` on, which is 1 by default.
    """
    model.check_tokens(sequences)

    def backward(state: TrainState, batch: np.ndarray) -> float:
        order = sorted(batch, key=lambda i: len(sequences[i]), reverse=True)
        if model.info.kind == "masked":
            return _backward(model, state, [_masked_tokens(sequences[i], Frame.of(model.tokenizer)) for i in order])
        return _backward(model, state, [_next_tokens(sequences[i], starts[i] if starts else 1) for i in order])

    with trained(model, len(sequences), backward, how, seed, scratch, keep) as losses:
        yield losses


@contextmanager
def trained(
    model: Model,
    examples: int,
    backward: Callable[[TrainState, np.ndarray], float],
    how: Training,
    seed: int,
    scratch: Path,
    keep: bool = False,
    dropout: bool = True,
) -> Iterator[pd.DataFrame]:
    """Fine-tune the model as `fine_tuned` does, but with any loss.

    `backward` gets the indices of a batch's examples. It must leave the gradient on the weights and return the loss.
    """
    recipe = how.recipe(model, examples)
    torch.manual_seed(seed)
    tuning: AbstractContextManager[TrainState]
    if isinstance(recipe, LoraRecipe):
        tuning = adapted(model, recipe.lora_rank, keep=keep)
    else:
        tuning = badam(model, recipe.block_steps, seed, keep)
    batches = schedule(examples, recipe, seed)
    rates = [recipe.lr * (1 + math.cos(math.pi * step / len(batches))) / 2 for step in range(len(batches))]
    with model.frozen(), tuning as state:
        try:
            model.network.train(dropout)
            losses = descend(state, rates, lambda step: backward(state, batches[step]), seed, scratch)
        finally:
            model.network.eval()
        yield losses


def schedule(count: int, how: Recipe, seed: int) -> list[np.ndarray]:
    """Shuffle the examples for each epoch, and return the indices of those in each step."""
    rng = np.random.default_rng(seed)
    cuts = range(how.batch_size, count, how.batch_size)
    return [batch for _ in range(how.epochs) for batch in np.split(rng.permutation(count), cuts)]


def warm_then_fall(lr: float, steps: int) -> Sequence[float]:
    """Return the learning rate of each step, which rises linearly and then falls towards zero."""
    rising = int(WARM_UP * steps)
    return [lr * min((step + 1) / (rising + 1), (steps - step) / (steps - rising)) for step in range(steps)]


def descend(
    state: TrainState,
    rates: Sequence[float],
    backward: Callable[[int], float],
    seed: int,
    scratch: Path,
    max_norm: float = MAX_GRADIENT_NORM,
) -> pd.DataFrame:
    """Take one step at each learning rate. `backward(step)` leaves the gradient and returns the loss.

    Returns the loss by step.
    """
    losses = state.resume(scratch)
    due = time.monotonic() + SAVE_SECONDS
    for step in progress("Fine-tuning", range(len(losses), len(rates)), unit="steps"):
        torch.manual_seed(derive_seed(seed, step))  # dropout must not depend on where a job resumed
        state.begin(step)
        state.optimiser.zero_grad()
        with deterministic(state.parameters[0].device):
            loss = backward(step)
        norm = torch.nn.utils.get_total_norm([each.grad for each in state.parameters if each.grad is not None])
        if not math.isfinite(loss) or not norm.isfinite():
            raise MethodError(f"Fine-tuning diverged at step {step + 1}; the weights are intact. Lower its lr.")
        if math.isfinite(max_norm):
            torch.nn.utils.clip_grads_with_norm_(state.parameters, max_norm, norm)
        state.update(rates[step])
        losses.append(loss)
        announce_losses(seed, losses)
        if (now := time.monotonic()) >= due:
            state.save(scratch, losses)
            due = now + SAVE_SECONDS * max(1, time.monotonic() - now)  # a large state is saved less often
    state.finish()
    return pd.DataFrame({"step": range(1, len(losses) + 1), "loss": losses})


def _next_tokens(ids: Sequence[int], start: int) -> Example:
    return list(ids[:-1]), [IGNORED] * (start - 1) + list(ids[start:])


def _masked_tokens(ids: Sequence[int], frame: Frame) -> Example:
    inputs, targets = list(ids), [IGNORED] * len(ids)
    for place in masked_places(len(ids)).tolist():
        inputs[place], targets[place] = frame.mask, ids[place]
    return inputs, targets


def masked_places(length: int) -> torch.Tensor:
    """Choose random positions to mask in a text, leaving out the special token at each end."""
    return 1 + torch.randperm(length - 2)[: max(1, int(MASKED_SHARE * length))]


def _backward(model: Model, state: TrainState, rows: Sequence[Example]) -> float:
    """Leave the gradient of the mean token loss of `rows` (longest first), taken in pieces that fit."""
    tokens = sum(target != IGNORED for _, targets in rows for target in targets)

    def loss(piece: slice) -> torch.Tensor:
        inputs, wanted = zip(*rows[piece], strict=True)
        ids, mask = pad(inputs, model.device)
        logits = model.network(input_ids=ids, attention_mask=mask, **model.uncached).logits
        targets = pad(wanted, model.device)[0].masked_fill(mask == 0, IGNORED).to(logits.device)
        return cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum") / tokens

    return differentiate(model, state, [len(ids) + 1 for ids, _ in rows], loss, padded=True)


def draws(count: int, steps: int, each: int, seed: int) -> np.ndarray:
    """[steps, each]: indices below `count`. All are drawn once before any is drawn again."""
    rng, wanted = np.random.default_rng(seed), steps * each
    rounds = [rng.permutation(count) for _ in range(math.ceil(wanted / count))]
    return np.concatenate(rounds)[:wanted].reshape(steps, each)
