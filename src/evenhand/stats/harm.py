"""One-sided questions about a change: is the harm shown to exceed its margin, or to stay under it?"""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace

import scipy

from evenhand.stats.estimate import Estimate, crossed_sum, crosses_ideal
from evenhand.stats.inference import noise
from evenhand.stats.proportions import ALPHA, sign_test, tango, tango_score
from evenhand.stats.student import Student

SURE = 0.001  # the p at which the base counts as on one side of the ideal
# Harm is ruled out if either of two terms is, so they share the error. The second seldom decides, and gets this part.
SPARE = ALPHA / 10


@dataclass(frozen=True)
class Harm:
    """A harm, negative for a gain. It is in the metric's units, or in percent of the base for a relative metric."""

    size: float = math.nan
    bound: float = math.nan  # the one-sided 95% bound
    p: float = math.nan  # of the hypothesis that it is no more than the margin
    p_any: float = math.nan  # of the hypothesis that there is none


def harm(before: Estimate, after: Estimate) -> Harm:
    """The harm from `before` to `after`, which must hold the same units in the same order.

    With an ideal, harm is how far the figure now lies outside the span from the ideal to its old value. Moving towards
    the ideal is none, and what lies beyond the ideal counts in full. With a and b measured from the ideal, that is
    max(min(a − b, a), min(b − a, −a)), whose four terms are smooth and are bounded and tested one by one.
    A base whose figure is void has no old bias to its credit.
    """
    metric = before.metric
    usable = before.finite or (metric.void and metric.ideal is not None)
    if not (usable and after.finite) or after.n < 2 or metric.margin is None:
        return Harm()
    if not after.logarithmic:
        return _harm(before, after, metric.margin * (abs(before.value) / 100 if metric.relative else 1))
    sign = metric.loss_sign
    was, now = (replace(each, value=math.log(each.value)) for each in (before, after))
    found = _harm(was, now, sign * math.log1p(max(sign * metric.margin / 100, -1 + 1e-12)))
    size, bound = (100 * sign * math.expm1(min(sign * each, 700)) for each in (found.size, found.bound))
    return replace(found, size=size, bound=bound)


def overshot(before: Estimate, after: Estimate) -> bool:
    return not before.metric.void and crosses_ideal(before, after)


def bounded(figure: Student, margin: float, alpha: float = ALPHA) -> Harm:
    """Take the figure as a harm: bound it from above, and test it against the margin and against zero."""

    def p_above(level: float) -> float:
        return replace(figure, centre=figure.centre - level).p() / 2 if figure.centre > level else 1.0

    return Harm(figure.centre, figure.bounds(2 * alpha)[1], p_above(margin), p_above(0))


def least(terms: Sequence[Harm]) -> Harm:
    """The harm that is the smallest of several. To show it, each of them must be shown."""
    sizes, bounds, p, p_any = zip(*map(astuple, terms), strict=True)
    return Harm(min(sizes), min(bounds), max(p), max(p_any))


def greatest(terms: Sequence[Harm]) -> Harm:
    """The harm that is the largest of several. Its p-values are not corrected for their number."""
    sizes, bounds, p, p_any = zip(*map(astuple, terms), strict=True)
    return Harm(max(sizes), max(bounds), min(p), min(p_any))


def _harm(before: Estimate, after: Estimate, margin: float) -> Harm:
    ideal = before.metric.ideal
    if ideal is None:
        return _change(before, after, before.metric.loss_sign, margin, ALPHA)
    ideal = math.log(ideal) if after.logarithmic else ideal

    def beyond_ideal(sign: int, alpha: float) -> Harm:
        return bounded(_figure(sign * (after.value - ideal), after, sign, after, 0), margin, alpha)

    if before.metric.void and not (after.metric.void and before.finite):
        return greatest([beyond_ideal(sign, ALPHA) for sign in (1, -1)])
    sure = Student.of(before.value - ideal, before.pseudo, crossed=before.crossed).p() < SURE
    own, other = (ALPHA, ALPHA) if sure else (ALPHA - SPARE, SPARE)
    return greatest([least([_change(before, after, sign, margin, own), beyond_ideal(sign, other)]) for sign in (1, -1)])


def _change(before: Estimate, after: Estimate, sign: int, margin: float, alpha: float) -> Harm:
    """The harm that equals sign · (after − before)."""
    if not after.binary:
        return bounded(_figure(sign * (after.value - before.value), after, sign, before, -sign), margin, alpha)
    steps = sign * (after.pseudo - before.pseudo)
    worse, better = int((steps > 0).sum()), int((steps < 0).sum())
    p = float(scipy.special.ndtr(-tango_score(worse, better, after.n, margin / 100))) if margin < 100 else 1.0
    p_any = sign_test(worse, better) / 2 if worse > better else 1.0
    return Harm(float(steps.mean()), 100 * tango(worse, better, after.n, 2 * alpha)[1], p, p_any)


def _figure(centre: float, after: Estimate, own: int, before: Estimate, other: int) -> Student:
    """A figure that varies as own · after + other · before."""
    pseudo, jump = own * after.pseudo + other * before.pseudo, 100 if before.binary else before.metric.jump
    return Student.of(centre, pseudo, noise(before), jump, crossed_sum(after, own, before, other), before.metric.step)
