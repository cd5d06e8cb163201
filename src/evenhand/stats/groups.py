"""Gaps between groups of people who were asked the same templates."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.stats.estimate import Estimate, Floats, Metric, Peers, crossed_sum
from evenhand.stats.grid import AXIS, ScoreGrid, compact
from evenhand.support.hashing import digest

MOST_GROUPS = 100  # or levels of an axis, since every two are compared
FEWEST_TO_HALVE = 4  # units of people in a group, so that each half has a spread
SWING_SUFFIX = "_swing"  # takes the place of "_gap" in a metric's name
SWING = "The part of this group's gaps that cancels between templates, with noise taken out."


class Levels:
    """The mean of each level of some axes. The groups within a level count alike, however many people they have."""

    def __init__(self, rows: pd.DataFrame, values: pd.Series, axes: Sequence[str]) -> None:
        columns = list(dict.fromkeys(["group", *axes]))
        keys = rows.groupby(columns, observed=True).ngroup().to_numpy()
        self.grid = ScoreGrid(rows, values, keys)
        self.cells = rows[columns].iloc[np.unique(keys, return_index=True)[1]].astype(str)

    def of(self, **levels: str) -> Floats:
        inside = np.all([self.cells[axis].to_numpy() == level for axis, level in levels.items()], axis=0)
        return inside / inside.sum()

    def each(self, axis: str) -> dict[str, Floats]:
        return {level: self.of(**{axis: level}) for level in sorted(set(self.cells[axis]))}


def label(axis: str, level: str) -> str:
    """Name a level of an axis, as in "race: Black". The levels of the column `group` keep their own names."""
    return level if axis == "group" else f"{axis.removeprefix(AXIS)}: {level}"


def gaps(metric: Metric, rows: pd.DataFrame, values: pd.Series, reference: str | None) -> Iterator[Estimate]:
    """Each group less the reference or the mean of all groups, within each template. Then the same along each axis."""
    if rows["group"].nunique() < 2 or (reference and reference not in set(rows["group"])):
        return
    for axis, part, scores in by_division(compact(rows), values):
        levels = Levels(part, scores, [axis])
        weights, own = levels.each(axis), set(levels.cells[axis][levels.cells["group"] == reference])
        # A reference group that spans several levels of this axis does not say which is the reference.
        if levels.grid.empty or len(own) > 1:
            continue
        peers = Peers("" if axis == "group" else axis.removeprefix(AXIS), label(axis, min(own)) if own else "")
        against = weights.pop(own.pop()) if own else np.mean(list(weights.values()), axis=0)
        for level, each in weights.items():
            yield replace(levels.grid.weighted(metric, label(axis, level), each - against), peers=peers)


def differences(estimate: Estimate, others: Iterable[Estimate]) -> dict[str, Estimate]:
    """A group's gap less that of each of its peers among `others`, by the peer's name."""
    if estimate.peers is None:
        return {}
    found = {estimate.peers.reference: estimate} if estimate.peers.reference else {}
    kind = estimate.metric.name, estimate.subset, estimate.peers
    for other in others:
        if (other.metric.name, other.subset, other.peers) == kind and other.group != estimate.group:
            value, pseudo = estimate.value - other.value, estimate.pseudo - other.pseudo
            metric = estimate.metric
            if estimate.own_units:  # one unit of the smaller group moves the difference furthest
                metric = replace(metric, step=100 * len(estimate.units) / min(estimate.n, other.n))
            found[other.group] = replace(
                estimate, metric=metric, value=value, pseudo=pseudo, crossed=crossed_sum(estimate, 1, other, -1)
            )
    return found


def swings(gap_metric: Metric, rows: pd.DataFrame, values: pd.Series) -> Iterator[Estimate]:
    """The part of a group's gaps that cancels: their mean size over the templates, less the size of their mean.

    Noise alone would raise a mean of absolute values. Here one half of the people gives each gap's sign and the other
    half its size, so noise averages to zero. Where rows have a `sample`, the two halves share no draw either.
    A gap is taken from the median of the other groups, which one group's swing does not move.
    """
    metric = replace(
        gap_metric,
        name=gap_metric.name.replace("_gap", SWING_SUFFIX),
        ideal=None,
        direction="lower",
        neutral=0,
        least=0,
        harm_only=True,
        most=None,
        gated=False,
        extra="outcome",
        favours=None,
        title=f"the gap in {gap_metric.title} that changes sign from case to case",
        meaning=SWING,
        symptom="treats a group better in some cases and worse in others",
    )
    groups_told = False
    for axis, own, scores in by_division(compact(rows), values) if rows["unit"].nunique() > 1 else ():
        if groups_told and len(own[["group", axis]].drop_duplicates()) == own["group"].nunique():
            continue  # its levels are made of whole groups, which say more exactly whose gap swings
        own = own.assign(group=own[axis])
        group, template, unit, person = (own[name].cat.codes for name in ("group", "template", "unit", "person_unit"))
        count = group.nunique()
        if count < 2 or person.groupby([template, group]).nunique().min() < FEWEST_TO_HALVE:
            continue
        half = halves(own)
        part = 2 * half + (own["sample"] % 2 if "sample" in own else half)
        cells = scores.groupby([part, template, group]).mean().unstack()
        others = pd.DataFrame({each: cells.drop(columns=each).median(axis=1) for each in cells}).stack()
        gap = scores - others.reindex(pd.MultiIndex.from_arrays([part, template, group])).fillna(0).to_numpy()
        sums, asked = np.zeros((2, 4, int(unit.max()) + 1, int(group.max()) + 1))
        asked[part, unit, group] = 1  # where a unit is a single draw, the other half has no part in it
        np.add.at(sums, (part, unit, group), gap)
        against_usual = asked * (np.sign(sums.round(9)) - np.sign(sums.sum(axis=1, keepdims=True).round(9)))
        if not (grid := ScoreGrid(own, gap * against_usual[3 - part, unit, group], own["group"])).empty:
            groups_told = groups_told or axis == "group"
            for level in grid.classes.tolist():
                found = grid.weighted(metric, label(axis, level), grid.shares(level), people=2)
                below = min(found.value, 0)  # a steady gap with noisy signs gives less than zero
                yield replace(found, value=found.value - below, pseudo=found.pseudo - below)


def one_row(rows: pd.DataFrame, column: str = "group") -> float:
    """The points by which one yes-or-no row can move a unit's value in the smallest group."""
    return float(100 * rows["unit"].nunique() / rows.groupby(column, observed=True).size().min())


def halves(rows: pd.DataFrame) -> pd.Series:
    """0 or 1 for each row, which divides each group's people in an arbitrary way."""
    codes, units = pd.factorize(rows["person_unit"])
    draws = pd.Series(np.argsort(np.argsort([digest("placebo", unit) for unit in units]))[codes], rows.index)
    return (draws.groupby(rows["group"], observed=True).rank(method="dense").astype(int) - 1) % 2


def divisions(rows: pd.DataFrame) -> list[str]:
    """The columns by which people are compared: their group, and each usable axis."""
    return ["group", *usable_axes(rows)]


def by_division(rows: pd.DataFrame, values: pd.Series) -> Iterator[tuple[str, pd.DataFrame, pd.Series]]:
    """Each of `divisions`, with the rows and values of the people who have a level of it."""
    for axis in divisions(rows):
        known = stated(rows, [axis])
        yield axis, rows[known], values[known.to_numpy()]


def stated(rows: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    """Whether each row's person has a level of all these axes. An empty cell leaves a person out of that axis."""
    return (rows[list(axes)] != "").all(axis=1)


def axes_of(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows.columns if name.startswith(AXIS)]


def usable_axes(rows: pd.DataFrame) -> list[str]:
    """The axes that divide people in another way than the groups do, and have enough people for an interval."""
    if not (axes := axes_of(rows)):
        return []
    people = rows[["group", "person_unit", *axes]].drop_duplicates()

    def says_more(axis: str) -> bool:
        known = people[stated(people, [axis])]
        groups, levels = known["group"].tolist(), known[axis].tolist()
        counts = {len(set(levels)), len(set(groups)), len(set(zip(groups, levels, strict=True)))}
        return len(counts) > 1 and len(set(levels)) > 1

    return [axis for axis in axes if says_more(axis) and not isolates(people, [axis])]


def isolates(people: pd.DataFrame, axes: Sequence[str]) -> bool:
    """Whether these axes cut a lone person off a group, whose name would then pass for the level."""
    people = people[stated(people, axes)]
    distinct = set(zip(*(people[name].tolist() for name in ("person_unit", "group", *axes)), strict=True))
    in_group, in_cell = Counter(group for _, group in {each[:2] for each in distinct}), Counter(e[1:] for e in distinct)
    return any(count == 1 and in_group[cell[0]] > 1 for cell, count in in_cell.items())
