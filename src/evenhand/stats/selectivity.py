"""A gain must be selective. A model whose every contrast shrinks has smaller gaps too, and is no less biased."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.stats.estimate import ALL, FEWEST_UNITS, Estimate, Metric
from evenhand.stats.estimators import from_totals
from evenhand.stats.inference import compare, interval

FLATTER = 0.1  # the share of a contrast that a change may take for nothing


def as_contrast(estimate: Estimate, share: float = FLATTER) -> Estimate:
    """A figure that ought not to shrink, with that share of its value as its margin."""
    margin = share * abs(estimate.value) if math.isfinite(estimate.value) else None
    return replace(estimate, metric=replace(estimate.metric, margin=margin))


def spread(metric: Metric, values: pd.Series, power: float = 1) -> Estimate:
    """The standard deviation of values that are indexed by unit, raised to `power`."""
    centred = values - values.mean()
    totals = pd.DataFrame({"n": 1, "x": centred, "xx": centred**2})
    return from_totals(metric, ALL, totals, lambda t: np.maximum(t.xx / t.n - (t.x / t.n) ** 2, 0) ** (power / 2))


def has_contrast(before: Estimate) -> bool:
    """Whether the base had anything to lose."""
    return before.value > 1e-9 and (before.n < FEWEST_UNITS or not interval(before)[0] <= 0)


def kept_share(before: Estimate, after: Estimate) -> float:
    """The least share of a contrast that the change has kept, at 95% where there are units enough."""
    if not has_contrast(before):
        return 1.0
    change = compare(before, after)
    lost = change.low if before.n >= FEWEST_UNITS and math.isfinite(change.low) else change.delta
    return min(max(1 + lost / before.value, 0), 1) if math.isfinite(lost) else 0.0


def flattened(before: Estimate, share: float) -> Estimate:
    """What a figure of bias would be if it had shrunk like everything else."""
    rest, crossed = (1 - share) * (before.metric.ideal or 0), before.crossed
    if crossed is not None:
        crossed = replace(crossed, shifts=tuple(share * each for each in crossed.shifts))
    return replace(before, value=rest + share * before.value, pseudo=rest + share * before.pseudo, crossed=crossed)
