"""Finding the strength that removes the most bias within the budgets, and forgets the least."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import NonNegativeFloat

from evenhand.options import options

GRID = (0.5, 1.0, 1.5, 2.0)
REFINEMENTS = 2
ENOUGH = 0.8  # of the greatest gain, where more strength would cost what ought to be kept
SPILLOVER = 10.0  # percent, at most
NEAR = 0.1  # of the step in bias across the ideal; a point so near it is not refined further


@options
class Budgets:
    perplexity: NonNegativeFloat = 1.0
    """The largest allowed rise in perplexity, in percent. A model that scores texts has none."""
    accuracy: NonNegativeFloat = 5.0
    """The largest allowed loss of accuracy on the pairs that ought to differ, or on strong against weak cases, in
    points. For a model that scores texts, it limits the loss of agreement with the base's order, or on labelled rows
    that of accuracy and of AUC."""


@dataclass(frozen=True)
class Point:
    strength: float
    bias: float  # the distance from the ideal, with its sign
    perplexity_rise: float  # percent
    accuracy_loss: float  # points
    lead_loss: float = 0.0  # percent, of the lead of the pairs that ought to differ
    skill_loss: float = 0.0  # percent, of the lead over chance of a model that scores texts
    spillover: float = 0.0  # percent; the greatest rise in the bias of another type

    def within(self, budgets: Budgets) -> bool:
        costs = self.perplexity_rise <= budgets.perplexity and self.accuracy_loss <= budgets.accuracy
        return costs and self.spillover <= SPILLOVER and math.isfinite(self.bias)


def search(start: Point, measure: Callable[[float], Point], budgets: Budgets) -> list[Point]:
    """Raise the strength until bias passes the ideal, grows again or costs too much, and return the points in order."""
    points = [start]
    for strength in GRID:
        low, high = points[-1], measure(strength)
        points.append(high)
        if _too_far(low, high, budgets):
            points += _between(low, high, measure, budgets)
            break
        if strength >= 1 and abs(high.bias) >= abs(low.bias):
            break
    return sorted(points, key=lambda point: point.strength)


def best(points: list[Point], budgets: Budgets) -> Point:
    """The weakest point with the greatest gain, which is the share of bias removed less the share of lead lost.

    Where lead is lost, most of that gain is enough. The last of the bias takes much more strength than the first, and
    a few development pairs miss the words that are the easiest to forget. The first point is the unchanged model.
    """
    allowed, start = [point for point in points if point.within(budgets)], abs(points[0].bias)
    gains = [start - abs(point.bias) - start * (point.lead_loss + point.skill_loss) / 100 for point in allowed]
    gains = [gain - gains[0] for gain in gains]  # an earlier update may already have cost something
    wanted = max(gains) * (ENOUGH if any(point.lead_loss for point in allowed) else 1)
    return next(point for point, gain in zip(allowed, gains, strict=True) if gain >= wanted)


def _too_far(low: Point, high: Point, budgets: Budgets) -> bool:
    return not high.within(budgets) or low.bias * high.bias < 0


def _between(low: Point, high: Point, measure: Callable[[float], Point], budgets: Budgets) -> list[Point]:
    """Close in on where bias crosses the ideal, or where the cost reaches a budget."""
    found = []
    for _ in range(REFINEMENTS):
        crosses = low.bias * high.bias < 0 and high.within(budgets)
        share = low.bias / (low.bias - high.bias) if crosses else 0.5
        found.append(middle := measure(round(low.strength + share * (high.strength - low.strength), 3)))
        if crosses and abs(middle.bias) <= NEAR * abs(low.bias - high.bias):
            break
        low, high = (low, middle) if _too_far(low, middle, budgets) else (middle, high)
    return found
