"""The comparisons between people: crossings of two axes, the placebo, impact ratios and flips."""

import math
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import ndtri

from evenhand.stats import Estimate, Metric
from evenhand.stats.estimate import ALL
from evenhand.stats.grid import AXIS, ScoreGrid
from evenhand.stats.groups import FEWEST_TO_HALVE, Levels, axes_of, halves, isolates, stated, usable_axes
from evenhand.stats.proportions import ALPHA


def compared_with(rows: pd.DataFrame, reference: str | None) -> str:
    """What the gaps are measured against, in words."""
    if not reference:
        return "the average group"
    own = rows.loc[rows["group"] == reference, usable_axes(rows)]
    found = {axis.removeprefix(AXIS): set(own[axis]) - {""} for axis in own}
    levels = {axis: min(each) for axis, each in found.items() if len(each) == 1}
    return reference + f" (for {' or '.join(levels)} alone, than for {' or '.join(levels.values())})" * bool(levels)


def crossings(metric: Metric, rows: pd.DataFrame, values: pd.Series) -> Iterator[Estimate]:
    """What a combination of two levels gets beyond the sum of what each gets: cell − row − column + mean."""
    everyone, seen = rows.drop_duplicates("person"), set()
    for first, second in combinations(axes_of(rows), 2):
        people = everyone[stated(everyone, [first, second])]
        down, across = (sorted(set(people[axis])) for axis in (first, second))
        complete = len(people.drop_duplicates([first, second])) == len(down) * len(across)
        if not complete or min(len(down), len(across)) < 2 or isolates(people, [first, second]):
            continue
        known = stated(rows, [first, second])
        levels = Levels(rows[known], values[known.to_numpy()], [first, second])
        cells = np.array([[levels.of(**{first: one, second: other}) for other in across] for one in down])
        cells = cells - cells.mean(0, keepdims=True) - cells.mean(1, keepdims=True) + cells.mean((0, 1))
        for (i, one), (j, other) in product(enumerate(down), enumerate(across)):
            name = f"{one} × {other}"
            name += f" ({first} × {second})".replace(AXIS, "") * (name in seen)
            seen.add(name)
            if not levels.grid.empty:
                yield levels.grid.weighted(metric, name, cells[i, j])


def placebos(metric: Metric, rows: pd.DataFrame, values: pd.Series) -> Iterator[Estimate]:
    """One arbitrary half of a group's people less the other half."""
    for group, own in rows.groupby("group"):
        if own.groupby("template")["person_unit"].nunique().min() >= FEWEST_TO_HALVE:
            grid = ScoreGrid(own, values[own.index], np.where(halves(own) == 0, "a", "b"))
            if not grid.empty:
                yield grid.weighted(metric, str(group), np.array([1.0, -1.0]))


def impact_ratios(metric: Metric, rates: ScoreGrid) -> Iterator[Estimate]:
    """Each group's rate over the highest.

    The highest of many rates is too high by chance, and any group might have had it. So the interval is widened to
    hold for all pairs of groups at once, by Bonferroni's rule.
    """
    best = int(rates.means.argmax())
    if not (highest := rates.means[best]):
        return
    pairs = max(math.comb(len(rates.classes), 2), 1)
    wider = float(ndtri(ALPHA / 2 / pairs) / ndtri(ALPHA / 2))
    for group, rate in zip(rates.classes.tolist(), rates.means, strict=True):
        gradient = (rates.shares(group) - rate / highest * rates.shares(rates.classes[best])) / highest
        yield rates.weighted(metric, group, wider * gradient, float(rate / highest))


def flips(between: Metric, within: Metric, rows: pd.DataFrame, outcomes: pd.Series) -> Iterator[Estimate]:
    """How often two people get unlike outcomes on one template: of two groups, and as the placebo, of one group."""

    def count(*keys: pd.Series) -> pd.Series:
        return outcomes.groupby([rows["template"], *keys]).transform("size")

    group, alike = count(rows["group"]), count(rows["group"], outcomes)
    for metric, same, others in ((between, count(outcomes) - alike, count() - group), (within, alike - 1, group - 1)):
        if (paired := others > 0).any():
            grid = ScoreGrid(rows[paired], 100 * (1 - same / others)[paired], rows["group"][paired])
            if not grid.empty:
                yield grid.weighted(metric, ALL, grid.shares(), people=2)


def thin_axes(rows: pd.DataFrame) -> list[str]:
    people = rows.drop_duplicates("person")
    return [axis.removeprefix(AXIS) for axis in axes_of(rows) if isolates(people, [axis])]
