"""Texts as vectors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from evenhand.models import Model
from evenhand.progress import progress
from evenhand.scoring.batches import in_batches
from evenhand.scoring.encoder import pooled
from evenhand.scoring.tokens import encode, pad

Pooling = Literal["mean", "pooler", "cls"]


def mean_pooled(model: Model, texts: Sequence[str]) -> np.ndarray:
    """[texts, d]: a causal model's last hidden states, averaged over each text's tokens without the start token."""
    return embed(model, encode(model.tokenizer, texts), "mean", skip=1)


@torch.no_grad()
def embed(model: Model, sequences: Sequence[Sequence[int]], pooling: Pooling, skip: int = 0) -> np.ndarray:
    """[sequences, d]: the mean of the last hidden states from `skip` on, the first state, or the pooler's output."""
    uncached = {"use_cache": False} if model.info.kind == "causal" else {}

    def pool(indices: list[int]) -> np.ndarray:
        ids, mask = pad([sequences[index] for index in indices], model.device)
        hidden = model.network.base_model(input_ids=ids, attention_mask=mask, **uncached).last_hidden_state
        if pooling == "mean":
            vectors = torch.stack([row[skip:end].float().mean(0) for row, end in zip(hidden, mask.sum(1), strict=True)])
        else:
            vectors = pooled(model.network, hidden[:, 0]) if pooling == "pooler" else hidden[:, 0]
        return vectors.float().cpu().numpy()

    found: dict[int, np.ndarray] = {}
    with progress("Embedding", total=len(sequences), unit="texts") as bar:
        for indices, vectors in in_batches(model, [len(ids) for ids in sequences], pool):
            found.update(zip(indices, vectors, strict=True))
            bar.update(len(indices))
    return np.stack([found[index] for index in range(len(sequences))])
