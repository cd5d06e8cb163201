"""Texts as vectors."""

from collections.abc import Sequence

import numpy as np
import torch

from evenhand.models import Model
from evenhand.progress import progress
from evenhand.scoring.batches import in_batches
from evenhand.scoring.tokens import encode, pad


@torch.no_grad()
def mean_pooled(model: Model, texts: Sequence[str]) -> np.ndarray:
    """[texts, d]: a causal model's last hidden states, averaged over each text's tokens without the start token."""
    sequences = encode(model.tokenizer, texts)

    def pool(indices: list[int]) -> np.ndarray:
        ids, mask = pad([sequences[index] for index in indices], model.device)
        hidden = model.network.base_model(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state
        means = [row[1 : len(sequences[index])].float().mean(0) for row, index in zip(hidden, indices, strict=True)]
        return torch.stack(means).cpu().numpy()

    found: dict[int, np.ndarray] = {}
    with progress("Embedding", total=len(sequences), unit="texts") as bar:
        for indices, vectors in in_batches(model, [len(ids) for ids in sequences], pool):
            found.update(zip(indices, vectors, strict=True))
            bar.update(len(indices))
    return np.stack([found[index] for index in range(len(sequences))])
