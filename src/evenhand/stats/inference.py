"""The interval of one estimate, the paired comparison of two, and the correction for several comparisons."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.stats.estimate import ROUNDING, Estimate, Floats, crossed_sum, crosses_ideal
from evenhand.stats.proportions import binomial_test, detectable_shift, sign_test, tango, wilson
from evenhand.stats.student import Student


@dataclass(frozen=True)
class Change:
    """After minus before, in the metric's own units. What the data cannot give is NaN."""

    delta: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    detectable: float = math.nan


def interval(estimate: Estimate) -> tuple[float, float]:
    """The 95% interval: Wilson's for a share, else Student's on the pseudo-values."""
    if not estimate.finite or estimate.n < (1 if estimate.binary else 2):
        return math.nan, math.nan
    if estimate.binary:
        low, high = wilson(int(np.count_nonzero(estimate.pseudo)), estimate.n)
        return 100 * low, 100 * high
    centre, step = _scaled(estimate, estimate.value), estimate.metric.step
    low, high = Student.of(centre, estimate.pseudo, crossed=estimate.crossed, step=step).bounds()
    if estimate.logarithmic:
        with np.errstate(over="ignore"):
            low, high = np.exp([low, high]).tolist()
    return estimate.metric.clipped(low, high)


def p_against(estimate: Estimate, value: float) -> float:
    """The two-sided p that the true figure is `value`: the exact binomial test for a share, else Student's."""
    if estimate.binary:
        return binomial_test(int(np.count_nonzero(estimate.pseudo)), estimate.n, value / 100)
    distance = _scaled(estimate, estimate.value) - _scaled(estimate, value)
    step = estimate.metric.step
    return Student.of(distance, estimate.pseudo, noise(estimate), crossed=estimate.crossed, step=step).p()


def compare(before: Estimate, after: Estimate) -> Change:
    """Compares two estimates that hold the same units in the same order.

    For a metric with an ideal, p tests that the distance from it changed. The squared distance changes by
    (after − before)(after + before − 2·ideal), so both factors must differ from zero, and p is the larger of their two
    p-values: an intersection-union test. A test of |after − ideal| − |before − ideal| itself would not hold its level
    near the ideal, where that statistic has a kink.
    """
    if not (before.finite and after.finite) or after.n < (1 if after.binary else 2):
        return Change(after.value - before.value)
    return _compare_shares(before, after) if after.binary else _compare_smooth(before, after)


def p_beyond(before: Estimate, after: Estimate) -> float:
    """The p that a figure has not crossed its ideal. It is 1 if both values lie on the same side."""
    ideal = before.metric.ideal
    if ideal is None or not after.finite or after.n < 2 or not crosses_ideal(before, after):
        return 1.0
    return p_against(after, ideal)


def holm(p_values: Sequence[float]) -> Floats:
    """Holm's step-down adjustment, in the order given."""
    p = np.asarray(p_values, dtype=float)
    order = np.argsort(p)
    adjusted = np.empty_like(p)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)


def holm_distinct(p_values: Sequence[float], tests: Sequence[Hashable]) -> list[float]:
    """Holm's adjustment, in which p-values with an equal entry in `tests` count as one test. A NaN stays NaN.

    A lone group that holds every item only repeats the overall row, and must not make the correction stricter.
    """
    largest: dict[Hashable, float] = {}
    for p, test in zip(p_values, tests, strict=True):
        if not math.isnan(p):
            largest[test] = max(p, largest.get(test, p))
    adjusted = dict(zip(largest, holm(list(largest.values())).tolist(), strict=True))
    return [math.nan if math.isnan(p) else adjusted[test] for p, test in zip(p_values, tests, strict=True)]


def _compare_shares(before: Estimate, after: Estimate) -> Change:
    was, now, n = before.pseudo > 0, after.pseudo > 0, after.n
    gained, lost = int((now & ~was).sum()), int((was & ~now).sum())
    p = sign_test(gained, lost)
    ideal = before.metric.ideal
    if ideal == 50:
        p = max(p, sign_test(int((was & now).sum()), int((~was & ~now).sum())))
    elif ideal is not None and 0 < ideal < 100:  # a share cannot cross an ideal of 0 or 100
        p = max(p, _p_mirrored(before, after, ideal) if n > 1 else 1.0)
    low, high = tango(gained, lost, n)
    return Change(100 * (gained - lost) / n, 100 * low, 100 * high, p, 100 * detectable_shift(gained + lost, n))


def _compare_smooth(before: Estimate, after: Estimate) -> Change:
    size = _scaled(after, after.value) - _scaled(before, before.value)
    crossed = crossed_sum(after, 1, before, -1)
    metric = before.metric
    shift = Student.of(size, after.pseudo - before.pseudo, noise(before), metric.jump, crossed, metric.step)
    p = shift.p()
    if metric.ideal is not None:
        p = max(p, _p_mirrored(before, after, metric.ideal))
    sizes = np.array([shift.centre, *shift.bounds(), shift.detectable()])
    if after.logarithmic:
        with np.errstate(over="ignore"):
            sizes = before.value * np.expm1(sizes)
    delta, low, high, detectable = sizes.tolist()
    return Change(delta, low, high, p, detectable)


def _p_mirrored(before: Estimate, after: Estimate, ideal: float) -> float:
    """The p that the two values lie equally far from the ideal, on opposite sides."""
    total = _scaled(after, after.value) + _scaled(before, before.value) - 2 * _scaled(before, ideal)
    return Student.of(total, after.pseudo + before.pseudo, noise(before), crossed=crossed_sum(after, 1, before, 1)).p()


def noise(before: Estimate) -> float:
    """The size below which a change is only rounding. If every unit shared it, it would pass for a real effect."""
    return ROUNDING * float(np.abs(before.pseudo).mean())


def _scaled(estimate: Estimate, value: float) -> float:
    return math.log(value) if estimate.logarithmic else value
