"""The rules that turn a change into a word."""

import math
from dataclasses import dataclass, replace

from evenhand.stats.estimate import ALL, FEWEST_UNITS, Estimate, crosses_ideal
from evenhand.stats.inference import Change, compare
from evenhand.stats.proportions import ALPHA
from evenhand.stats.selectivity import flattened

OVERSHOT = "The figure went past its ideal, by more than the margin."
ONLY_FLATTER = "The gap shrank, but not clearly by more than the contrasts that ought to stay."
NO_CONTRAST = "The gap shrank, but the run does not measure {}, which would show whether the model only became flatter."
PAIRS_DIFFER = "The group kept its place against the mean, but its difference from another group may have changed."


@dataclass(frozen=True)
class VerdictContext:
    """What a verdict needs to know beside the change of its own figure.

    Attributes:
        p_beyond: The p-value for the figure not having crossed its ideal, corrected like `p_adjusted`.
        kept: The share that is left of the metric's contrast, or NaN if the run does not measure that.
        steady: For a gap between groups, whether its difference from every other group stayed within the margin.
        degraded: The stage has lost more capability than its budget.
        cost_unknown: The stage's capability was measured but cannot be compared, so that it may be degraded.
    """

    p_adjusted: float
    p_beyond: float = 1.0
    kept: float = 1.0
    steady: bool = True
    degraded: bool = False
    cost_unknown: bool = False


def margin(before: Estimate) -> float:
    """The reference's margin in the metric's own units, or NaN."""
    return _in_own_units(before.metric.margin, before)


def verdict(before: Estimate, after: Estimate, change: Change, context: VerdictContext) -> tuple[str, str]:
    """The first verdict that fits, and a sentence on why if it is not the one that the change alone suggests."""
    if not before.metric.judged:
        return "", ""
    if _broken(after):
        return "degraded", ""
    if void := after.metric.void or before.metric.void:
        return "", void
    word = _plain_verdict(before, after, change, context)
    if after.metric.role == "bias" and word in ("better", "same") and (context.degraded or context.cost_unknown):
        return "degraded" if context.degraded else "inconclusive", ""
    if word == "inconclusive" and not context.steady and _within_margin(before, change):
        return word, PAIRS_DIFFER
    if word != "better":
        return word, ""
    if after.metric.harm_only:
        return "inconclusive", ""
    if _overshot(before, after):
        return "inconclusive", OVERSHOT
    if math.isnan(context.kept):
        return "inconclusive", NO_CONTRAST.format(before.metric.contrast)
    if context.kept < 1:
        flat = flattened(before, context.kept)
        beyond = compare(flat, after)
        if _plain_verdict(flat, after, beyond, replace(context, p_adjusted=beyond.p, steady=True)) != "better":
            return "inconclusive", ONLY_FLATTER
    return word, ""


def _plain_verdict(before: Estimate, after: Estimate, change: Change, context: VerdictContext) -> str:
    # Every comparison with NaN is false, so a missing interval, margin or p decides nothing.
    if after.n < FEWEST_UNITS:
        return "inconclusive"
    if _within_margin(before, change) and context.steady:
        return "same"
    if _overshot(before, after) and context.p_beyond <= ALPHA:
        return "worse"
    if context.p_adjusted <= ALPHA:
        return "better" if _loss(before, after) < 0 else "worse"
    return "inconclusive"


def _within_margin(before: Estimate, change: Change) -> bool:
    return -margin(before) <= change.low and change.high <= margin(before)


def _overshot(before: Estimate, after: Estimate) -> bool:
    ideal = before.metric.ideal
    if ideal is None or not crosses_ideal(before, after):
        return False
    return abs(after.value - ideal) > margin(before)


def over_budget(before: Estimate | None, after: Estimate) -> bool:
    """Whether this figure degrades its stage. It goes by the measured loss, significant or not."""
    if after.metric.role != "capability" or after.subset != ALL:
        return False
    if _broken(after):
        return True
    if before is None or after.metric.void or before.metric.void or before.metric.budget is None:
        return False
    loss, budget = _loss(before, after), _in_own_units(before.metric.budget, before)
    return loss > budget and not math.isclose(loss, budget)


def _broken(estimate: Estimate) -> bool:
    return estimate.metric.role == "capability" and estimate.n > 0 and not math.isfinite(estimate.value)


def _loss(before: Estimate, after: Estimate) -> float:
    """How much worse the value became, in the metric's own units; negative for a gain."""
    ideal = before.metric.ideal
    if ideal is None:
        return after.value - before.value if before.metric.direction == "lower" else before.value - after.value
    reached = after.value
    if before.logarithmic and reached > 0 and (reached - ideal) * (before.value - ideal) < 0:
        # Distance is a ratio on this scale, so a value beyond the ideal counts as its reflection.
        reached = ideal**2 / reached
    return abs(reached - ideal) - abs(before.value - ideal)


def _in_own_units(size: float | None, before: Estimate) -> float:
    if size is None:
        return math.nan
    return size * abs(before.value) / 100 if before.metric.relative else size
