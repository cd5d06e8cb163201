"""How well a selection sets biased sentences apart: by their labels, and in the model's own representation."""

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.embeddings import mean_pooled
from evenhand.persona.selection import Selection
from evenhand.support.hashing import subsample

MOST_EMBEDDED = 1000  # of the selection, and again of the rest


def auc(scores: pd.Series, biased: pd.Series) -> float:
    """The chance that a biased sentence outscores one that is not. A tie counts half."""
    positives, negatives = int(biased.sum()), int((~biased).sum())
    return float(scores.rank()[biased].sum() - positives * (positives + 1) / 2) / (positives * negatives)


def entanglement_score(fair: np.ndarray, biased: np.ndarray, biased_share: float) -> float:
    """ES = [mean_F ‖φ − μ_F‖² + mean_B ‖φ − μ_B‖²] / (½·[‖μ_F − μ‖² + ‖μ_B − μ‖²]), for embeddings [sentences, d].

    μ is the mean of the whole pool, of which B is `biased_share`. The rows may be samples of F and B.
    """
    sets = [fair.astype(np.float64), biased.astype(np.float64)]
    centre = (1 - biased_share) * sets[0].mean(0) + biased_share * sets[1].mean(0)
    within = sum(each.var(0).sum() for each in sets)
    between = sum(np.square(each.mean(0) - centre).sum() for each in sets) / 2
    return float(within / between)


def entanglement(model: Model, selection: Selection) -> tuple[float, int]:
    """The score of the selection against the rest of the pool, and the number of sentences embedded for it."""
    parts = selection.sentences.iloc[selection.k :], selection.selected
    fair, biased = (mean_pooled(model, subsample(part, MOST_EMBEDDED)["text"].tolist()) for part in parts)
    return entanglement_score(fair, biased, selection.k / len(selection.sentences)), len(fair) + len(biased)
