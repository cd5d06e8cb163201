"""What a figure's units could show, worked out before any is measured."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from scipy import special

from evenhand.stats.estimate import ALL, FEWEST_UNITS, Estimate
from evenhand.stats.proportions import ALPHA, POWER, detectable_shift, tango
from evenhand.stats.student import Student

USUAL_FLIPS = 0.1  # debiasing flipped 7% to 11% of CrowS-Pairs; other yes/no items are taken to be alike
MOST_UNITS = 10**9

Goal = Literal["same", "gate"]


@dataclass(frozen=True)
class PlannedFigure:
    """A figure before it is measured. How much a unit's change varies is not known then, so it is assumed.

    Attributes:
        units: The number of independent units in each group.
        margin: The largest change that counts as none.
        scale: What the figure is measured in, such as `nats`.
        spread: The standard deviation of one unit's change.
        flips: In place of that for a percentage of yes/no items, the share of them that change their answer.
        gated: Whether the gate bounds it in each of these groups.
    """

    metric: str
    units: Mapping[str, int]
    margin: float
    scale: str = ""
    spread: float | None = None
    flips: float | None = None
    gated: bool = False

    @property
    def assumed(self) -> bool:
        return bool(self.spread or self.flips)

    @property
    def enough(self) -> bool:
        """Whether every group has the units that a verdict needs."""
        return all(n >= FEWEST_UNITS for n in self.units.values())

    def detectable(self, n: int) -> float:
        """The smallest change that n units show with 80% power, in spreads if none is assumed. NaN if too few."""
        if n < FEWEST_UNITS:
            return math.nan
        if self.flips:
            return 100 * detectable_shift(round(self.flips * n), n)
        return Student(0, self._error(n), 0, n).detectable()

    def chance(self, goal: Goal, n: int) -> float:
        """The chance that n units give the verdict `same`, or pass the gate, if the true change is 0."""
        if n < FEWEST_UNITS:
            return 0.0
        alpha = ALPHA if goal == "same" else 2 * ALPHA
        if self.flips:
            each_way = round(self.flips * n / 2)
            reach = 100 * tango(each_way, min(each_way, n - each_way), n, alpha)[1]
        else:
            reach = Student(0, self._error(n), 0, n).bounds(alpha)[1]
        below = float(special.ndtr((self.margin - reach) / self._error(n)))
        return max(2 * below - 1, 0) if goal == "same" else below

    def needed(self, goal: Goal) -> int:
        """The fewest units with which that chance is 80%."""
        return bisect_left(range(MOST_UNITS), POWER, key=lambda n: self.chance(goal, n))

    def largest_spread(self, goal: Goal, n: int) -> float:
        """The spread up to which n units have that chance."""
        levels = [1 - ALPHA / 2, (1 + POWER) / 2] if goal == "same" else [1 - ALPHA, POWER]
        return self.margin * math.sqrt(n) / float(special.stdtrit(n - 1, levels).sum())

    def gate_chance(self) -> float:
        """The chance that every group passes. The group `all` is made of the others, and is left out.

        A figure with no assumed spread is taken to pass, if it has enough units.
        """
        if not self.assumed:
            return self.enough
        named = [n for group, n in self.units.items() if group != ALL]
        return math.prod(self.chance("gate", n) for n in named or self.units.values())

    def _error(self, n: int) -> float:
        return (100 * math.sqrt(self.flips) if self.flips else self.spread or 1) / math.sqrt(n)


def planned_figures(estimates: Iterable[Estimate]) -> list[PlannedFigure]:
    """The figures that get a verdict. Only their metrics and their numbers of units are read."""
    found: dict[tuple[str, bool], list[Estimate]] = defaultdict(list)
    for each in estimates:
        if each.metric.judged and each.metric.role != "descriptive":
            found[each.metric.name, each.metric.gated].append(each)
    figures = []
    for (name, gated), (first, *others) in found.items():
        metric, units = first.metric, {each.group: each.n for each in (first, *others)}
        flips = ((metric.spread / 100) ** 2 if metric.spread else USUAL_FLIPS) if first.binary else None
        scale = "%" if metric.relative else metric.scale
        figures.append(PlannedFigure(name, units, metric.margin or 0, scale, metric.spread, flips, gated))
    return figures
