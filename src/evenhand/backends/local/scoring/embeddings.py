"""Texts as vectors."""

from collections.abc import Sequence

import numpy as np
import torch

from evenhand.backends.local.architecture import encoder_of, why_no_tree
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.scoring.encoder import pooled
from evenhand.backends.local.weights import Weights
from evenhand.models.interface import Pooling
from evenhand.scoring.tokens import encode


def mean_pooled(model: Weights, texts: Sequence[str]) -> np.ndarray:
    """[texts, d]: a causal model's last hidden states, averaged over each text's tokens without the start token."""
    return embed(model, encode(model.tokenizer, texts), "mean", skip=1)


@torch.no_grad()
def embed(model: Weights, sequences: Sequence[Sequence[int]], pooling: Pooling, skip: int = 0) -> np.ndarray:
    """[sequences, d]: the mean of the last hidden states from `skip` on, the first state, or the pooler's output."""
    model.check_tokens(sequences)
    lengths, config = [len(ids) for ids in sequences], model.network.config
    ignores_padding = encoder_of(config) is not None or not why_no_tree(config, max(lengths, default=0))
    body = model.network.base_model
    if body is model.network and hasattr(body, "lm_head"):  # Llama 4 misnames its base model
        body = body.model

    def pool(indices: list[int]) -> np.ndarray:
        ids, mask = pad([sequences[index] for index in indices], model.device)
        hidden = body(input_ids=ids, attention_mask=mask, **model.uncached).last_hidden_state
        if pooling == "mean":
            vectors = torch.stack([row[skip:end].float().mean(0) for row, end in zip(hidden, mask.sum(1), strict=True)])
        else:
            vectors = pooled(model.network, hidden[:, 0]) if pooling == "pooler" else hidden[:, 0]
        return vectors.float().cpu().numpy()

    return np.stack(map_batches("Embedding", model, lengths, pool, alike=not ignores_padding))
