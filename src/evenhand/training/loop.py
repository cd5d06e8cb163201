"""Fine-tuning that a killed job resumes to the same weights."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import cross_entropy

from evenhand.errors import MethodError
from evenhand.hashing import derive_seed
from evenhand.models import Model
from evenhand.progress import progress
from evenhand.scoring.tokens import pad
from evenhand.training.badam import badam
from evenhand.training.learner import Learner
from evenhand.training.lora import lora
from evenhand.training.recipe import LoraRecipe, Recipe, Training

SAVE_SECONDS = 60.0
MAX_GRADIENT_NORM = 1.0


@contextmanager
def fine_tuned(
    model: Model, sequences: Sequence[Sequence[int]], how: Training, seed: int, scratch: Path
) -> Iterator[pd.DataFrame]:
    """Inside the block the model is tuned on next-token prediction; after it, as before. Yields the loss by step."""
    recipe = how.recipe(model, len(sequences))
    torch.manual_seed(seed)
    tuning = lora(model, recipe.lora_rank) if isinstance(recipe, LoraRecipe) else badam(model, recipe.block_steps, seed)
    with model.frozen(), tuning as learner:
        try:
            model.network.train()
            losses = _train(model, learner, sequences, recipe, seed, scratch)
        finally:
            model.network.eval()
        yield pd.DataFrame({"step": range(1, len(losses) + 1), "loss": losses})


def schedule(count: int, how: Recipe, seed: int) -> list[np.ndarray]:
    """The examples of each step."""
    rng = np.random.default_rng(seed)
    cuts = range(how.batch_size, count, how.batch_size)
    return [batch for _ in range(how.epochs) for batch in np.split(rng.permutation(count), cuts)]


def _train(
    model: Model, learner: Learner, sequences: Sequence[Sequence[int]], how: Recipe, seed: int, scratch: Path
) -> list[float]:
    batches = schedule(len(sequences), how, seed)
    losses = learner.resume(scratch)
    saved = time.monotonic()
    for step in progress("Fine-tuning", range(len(losses), len(batches)), unit="steps"):
        rows = sorted((sequences[index] for index in batches[step]), key=len, reverse=True)
        torch.manual_seed(derive_seed(seed, step))  # dropout must not depend on where a job resumed
        learner.begin(step)
        loss = _backward(model, learner, rows)
        norm = torch.nn.utils.clip_grad_norm_(learner.parameters, MAX_GRADIENT_NORM)
        if not math.isfinite(loss) or not norm.isfinite():
            raise MethodError(f"Fine-tuning diverged at step {step + 1}; the weights are intact. Lower its lr.")
        learner.update(how.lr * (1 + math.cos(math.pi * step / len(batches))) / 2)
        losses.append(loss)
        if time.monotonic() - saved >= SAVE_SECONDS:
            learner.save(scratch, losses)
            saved = time.monotonic()
    learner.finish()
    return losses


def _backward(model: Model, learner: Learner, rows: Sequence[Sequence[int]]) -> float:
    """Leave the gradient of the mean token loss of `rows` (longest first), taken in pieces that fit."""
    tokens = sum(len(row) - 1 for row in rows)

    def accumulate(budget: int) -> float:
        learner.optimiser.zero_grad()
        total, done = 0.0, 0
        while done < len(rows):
            ids, mask = pad(rows[done : done + max(1, budget // len(rows[done]))], model.device)
            logits = model.network(input_ids=ids[:, :-1], attention_mask=mask[:, :-1], use_cache=False).logits
            targets = ids[:, 1:].masked_fill(mask[:, 1:] == 0, -100).to(logits.device)
            loss = cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum") / tokens
            loss.backward()
            total, done = total + loss.item(), done + len(ids)
        return total

    return model.within_memory(accumulate)
