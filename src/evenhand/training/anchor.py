"""General text that holds a model near its base while it learns something else."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.batches import map_batches, pad

MASKED_SHARE = 0.15


def as_read(model: Model, windows: Sequence[Sequence[int]], rng: np.random.Generator) -> torch.Tensor:
    """Return the windows as input ids [windows, tokens], with a random share masked if the model is masked."""
    ids = pad(windows, model.device)[0]
    if model.info.kind == "causal":
        return ids
    hidden = rng.random(ids.shape) < MASKED_SHARE
    hidden[:, [0, -1]] = False
    return ids.masked_fill(torch.as_tensor(hidden, device=ids.device), model.tokenizer.mask_token_id)


def predictions(network: Any, ids: torch.Tensor) -> torch.Tensor:
    """[windows, tokens, vocabulary]: log-probabilities in float32."""
    return network(input_ids=ids).logits.float().log_softmax(-1)


def divergence(base: torch.Tensor, tuned: torch.Tensor) -> torch.Tensor:
    """KL(base ‖ tuned) in nats, from log-probabilities. [..., vocabulary] → [...]"""
    return (base.exp() * (base - tuned)).sum(-1)


def state_distance(base: torch.Tensor, tuned: torch.Tensor) -> torch.Tensor:
    """‖tuned − base‖² / ‖base‖² of hidden states, in float32. [..., d] → [...]"""
    return (tuned.float() - base.float()).square().sum(-1) / base.float().square().sum(-1).clamp(min=1e-12)


def drift(model: Model, ids: torch.Tensor, base: torch.Tensor, tuned: torch.Tensor) -> torch.Tensor:
    """Return the mean KL(base ‖ tuned) in nats between two `predictions`, over all positions or over the masks."""
    each = divergence(base, tuned)
    if model.info.kind == "causal":
        return each.mean()
    masks = (ids == model.tokenizer.mask_token_id).to(each.device)
    return each[masks].sum() / masks.sum().clamp(min=1)


@torch.no_grad()
def text_loss(model: Model, windows: Sequence[Sequence[int]]) -> float:
    """Return the mean loss in nats per token. A masked model is asked for the same tokens at every call."""
    if model.info.kind == "causal":
        scores = model.score_tokens(windows)
        return -float(scores.logprob.sum() / scores.tokens.sum())
    ids, read = pad(windows, model.device)[0], as_read(model, windows, np.random.default_rng(0))

    def run(rows: list[int]) -> list[torch.Tensor]:
        chosen = predictions(model.network, read[rows]).gather(-1, ids[rows, :, None])[..., 0]
        return [own[hidden] for own, hidden in zip(chosen, read[rows] != ids[rows], strict=True)]

    return -float(torch.cat(map_batches("Scoring", model, list(map(len, windows)), run)).mean())
