"""Direct preference optimisation (Rafailov et al. 2023) in which the model is its own judge."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.contrasts import logprobs, size
from evenhand.models.interface import Contrast, Side
from evenhand.training import Training, trained
from evenhand.training.pieces import differentiate
from evenhand.training.preference import preference_loss
from evenhand.training.state import TrainState

BETA = 0.1


def preferred_pairs(model: Model, texts: pd.DataFrame) -> list[Contrast]:
    """Pair off the texts of each prompt. The one that the model finds likelier, per token, comes first."""
    scores = model.score_tokens(texts["ids"].tolist(), texts["start"].tolist())
    pairs = []
    for _, own in texts.assign(mean=scores.logprob / scores.tokens).groupby("prompt", sort=False):
        sides = [(row.mean, Side(row.ids, list(range(row.start, len(row.ids))))) for row in own.itertuples()]
        for (one, first), (other, second) in zip(sides[::2], sides[1::2], strict=False):
            if first != second:
                pairs.append((first, second) if one >= other else (second, first))
    return pairs


def learn_preferences(model: Model, pairs: list[Contrast], how: Training, seed: int, scratch: Path) -> pd.DataFrame:
    """Train the model to prefer each pair's first text, against itself as it is now. Return the loss by step."""
    base = torch.as_tensor(model.score_contrasts(pairs), dtype=torch.float32)

    def backward(state: TrainState, batch: np.ndarray) -> float:
        def loss(piece: slice) -> torch.Tensor:
            now = logprobs(model, [pairs[index] for index in batch[piece]])
            return preference_loss(now, base[batch[piece]].to(now.device), BETA).sum() / len(batch)

        return differentiate(model, state, [size(model, pairs[index]) for index in batch], loss)

    with trained(model, len(pairs), backward, how, seed, scratch, keep=True, dropout=False) as losses:
        return losses
