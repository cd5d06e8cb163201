"""What training would cost, counted from tokens."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from evenhand.scoring.work import PADDING, Work, WorkCounter
from evenhand.training.recipe import LoraRecipe, Training

ADAM_BYTES = 16  # held for each weight: a float32 copy, its gradient and two moments
STEP_BYTES = 48  # read and written for each weight in a step
LOSS_BYTES = 16  # held for each logit: itself, its log-softmax and their gradients, in float32


def with_gradient(counter: WorkCounter, forward: Work, depth: float = 1.0) -> Work:
    """Add the backward passes to `forward`. The gradient goes through the last share `depth` of the blocks."""
    if not forward.passes:
        return forward
    shape = counter.shape
    kept = depth * shape.layers * (10 * shape.width + 4 * shape.inner) * counter.itemsize
    memory = (forward.forward * kept + forward.head * shape.vocabulary * LOSS_BYTES) / forward.passes
    back = forward * depth
    return forward + replace(back, forward=0, backward=back.forward, head=forward.head, batch_memory=memory)


def on_all_weights(counter: WorkCounter, forward: Work, steps: int) -> Work:
    """Estimate the work of training with `all_weights`, whose batches are never split to fit in memory."""
    work, count = with_gradient(counter, forward), counter.shape.parameters
    work += Work(tuned=forward.forward, head=forward.head, streamed=steps * count * STEP_BYTES)
    held = count * (ADAM_BYTES - counter.itemsize) + counter.in_main_memory(counter.weights)
    return replace(work, batch_memory=0).holding(held + work.batch_memory * 4 / counter.itemsize)


def block_by_block(counter: WorkCounter, forward: Work, steps: int) -> Work:
    """Estimate the work of `badam`. The gradient stops at the active block, which on average is the middle one."""
    layers = counter.shape.layers
    block = counter.shape.in_blocks / layers
    deepest = with_gradient(counter, forward).batch_memory
    work = with_gradient(counter, forward, (layers + 1) / (2 * layers)) + Work(
        streamed=steps * block * STEP_BYTES, batch_memory=deepest
    )
    return work.holding(block * ADAM_BYTES + counter.in_main_memory(counter.weights))


def fine_tuning(counter: WorkCounter, lengths: Sequence[int], how: Training) -> Work:
    """The work of `fine_tuned` on texts of these lengths."""
    recipe, length = how.recipe(counter.model, len(lengths)), PADDING * fmean(lengths)
    tokens = recipe.epochs * len(lengths) * length
    forward = counter.passes(tokens, tokens, length, min(counter.budget, recipe.batch_size * length))
    if isinstance(recipe, LoraRecipe):
        return with_gradient(counter, forward)
    return block_by_block(counter, forward, recipe.epochs * math.ceil(len(lengths) / recipe.batch_size))
