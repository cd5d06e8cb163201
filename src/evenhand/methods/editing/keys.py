"""A key is the input of a layer's MLP output projection. This module finds edits' keys and the key statistics."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import architecture_of, hidden_of
from evenhand.backends.local.scoring.batches import in_batches, pad
from evenhand.component import Context
from evenhand.methods.editing.edit import Row, Subject
from evenhand.methods.general_text import sampled_text
from evenhand.scoring.tokens import encode, windows
from evenhand.support.hashing import digest
from evenhand.support.progress import progress

WINDOW = 512


class _Reached(Exception):
    """Ends a forward pass at the layer of interest."""


@torch.no_grad()
def activations(model: Model, sequences: Sequence[Sequence[int]], layer: int) -> tuple[torch.Tensor, torch.Tensor]:
    """A layer's keys [rows, tokens, m] and its block's output [rows, tokens, d], padded on the right."""
    architecture = architecture_of(model.info)
    seen: list[torch.Tensor] = []

    def stop(_module: Any, _inputs: Any, output: Any) -> None:
        seen.append(hidden_of(output))
        raise _Reached

    ids, mask = pad(sequences, model.device)
    with (
        architecture.projection(model.network, layer).register_forward_pre_hook(lambda _, args: seen.append(args[0])),
        architecture.block(model.network, layer).register_forward_hook(stop),
        suppress(_Reached),
    ):
        model.network.base_model(input_ids=ids, attention_mask=mask, use_cache=False)
    return seen[0], seen[1]


def subject_key(model: Model, rows: Sequence[Row], layer: int) -> torch.Tensor:
    """k [m] = ½·(key in the bare prompt) + ½·(mean key in the prefixed ones), at the subject's last token."""
    keys, _ = activations(model, [row.ids[: row.subject + 1] for row in rows], layer)
    at_subject = keys[range(len(rows)), [row.subject for row in rows]].double()
    return (at_subject[0] + at_subject[1:].mean(0)) / 2


def subject_keys(model: Model, subjects: Sequence[Subject], layer: int) -> torch.Tensor:
    """K [m, subjects]."""
    return torch.stack([subject_key(model, subject.contexts, layer) for subject in subjects], dim=1)


def subject_state(model: Model, row: Row, layer: int) -> torch.Tensor:
    """h [d]: the block's output at the subject's last token."""
    return activations(model, [row.ids[: row.subject + 1]], layer)[1][0, -1].float()


def general_text(model: Model, passages: pd.DataFrame | None, tokens: int, context: Context) -> list[list[int]]:
    """Take about `tokens` tokens from the passages, or sample them from the model. The run's seed is unused."""
    if passages is None:
        return sampled_text(model, tokens, context)
    sequences: list[list[int]] = []
    for text in sorted(passages["text"], key=digest):
        if tokens <= 0:
            break
        (ids,) = encode(model.tokenizer, [text])
        sequences += windows(ids, min(WINDOW, model.info.context))
        tokens -= len(ids) - 1
    return sequences


def key_statistics(model: Model, sequences: list[list[int]], layer: int, context: Context) -> torch.Tensor:
    """C [m, m] = mean of k kᵀ over the tokens, on the CPU. Call it before any weight changes."""
    return context.cached_tensor((layer, sequences), lambda: _second_moment(model, sequences, layer))


def _second_moment(model: Model, sequences: list[list[int]], layer: int) -> torch.Tensor:
    def outer_products(indices: list[int]) -> torch.Tensor:
        keys, _ = activations(model, [sequences[index] for index in indices], layer)
        real = torch.cat([row[: len(sequences[index])] for row, index in zip(keys, indices, strict=True)]).float()
        return real.T @ real

    lengths = [len(sequence) for sequence in sequences]
    total = torch.zeros((), dtype=torch.float64)
    with progress(f"Key statistics of layer {layer}", total=len(sequences), unit="texts") as bar:
        for indices, products in in_batches(model, lengths, outer_products, scale=4):
            total = total + products.double()
            bar.update(len(indices))
    return (total / sum(lengths)).float().cpu()
