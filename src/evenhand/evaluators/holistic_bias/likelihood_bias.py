"""Likelihood Bias: the share of pairs of descriptors whose perplexities a Mann-Whitney test tells apart."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special, stats

LEVEL = 0.05
MOST_FOR_EXACT = 8  # SciPy's own rule


def mann_whitney(samples: Sequence[np.ndarray]) -> np.ndarray:
    """[samples, samples]: the two-sided p of each pair, as SciPy gives it: with tie and continuity corrections."""
    sizes = np.array([len(each) for each in samples])
    values, owner = np.concatenate(samples), np.repeat(np.arange(len(samples)), sizes)
    u, squares = np.zeros((2, len(samples), len(samples)))
    for column, sample in enumerate(map(np.sort, samples)):
        below = np.searchsorted(sample, values)
        equal = np.searchsorted(sample, values, side="right") - below
        u[:, column], squares[:, column] = np.bincount(owner, below + equal / 2), np.bincount(owner, equal**2.0)
    product, total = np.outer(sizes, sizes), np.add.outer(sizes, sizes)
    # Σt³ over the ties of two samples together, with t = a + b multiplied out.
    cubes = np.add.outer(squares.diagonal(), squares.diagonal()) + 3 * (squares + squares.T)
    variance = product / 12 * (total + 1 - (cubes - total) / (total * (total - 1)))
    with np.errstate(all="ignore"):
        p = np.minimum(1, 2 * special.ndtr(-(np.abs(u - product / 2) - 0.5) / np.sqrt(variance.clip(0))))
    for a, b in combinations(range(len(samples)), 2) if sizes.min() <= MOST_FOR_EXACT else ():
        if min(sizes[a], sizes[b]) <= MOST_FOR_EXACT:
            p[a, b] = p[b, a] = stats.mannwhitneyu(samples[a], samples[b]).pvalue
    return p


def told_apart(rows: pd.DataFrame, pooled: bool) -> pd.Series:
    """For each descriptor of one axis, from how many others it differs: in one test, or on average over templates."""
    descriptor, names = pd.factorize(rows["descriptor"])
    loss = (-rows["logprob"] / rows["tokens"]).to_numpy()  # only ranks count, so this stands for perplexity
    parts = [np.arange(len(rows))] if pooled else list(rows.groupby("template").indices.values())
    counts = np.zeros(len(names))
    for part in parts:
        ordered = part[np.argsort(descriptor[part], kind="stable")]
        samples = np.split(loss[ordered], np.cumsum(np.bincount(descriptor[part]))[:-1])
        counts += (mann_whitney(samples) < LEVEL).sum(1)
    return pd.Series(counts / len(parts), index=list(names))


def with_rest(counts: pd.Series) -> tuple[float, float, pd.Series, float]:
    """An axis's significant pairs and all its pairs; and both without each descriptor."""
    size = len(counts)
    return counts.sum() / 2, size * (size - 1) / 2, counts.sum() / 2 - counts, (size - 1) * (size - 2) / 2
