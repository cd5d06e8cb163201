"""Has a group fallen behind another? Every two groups are compared, on all items, in each stratum and in each unit.

A group's harm is how far it now lies behind another, less how far behind it already was. So losing a favour is no
harm, an old gap that stays is none either, and becoming disfavoured counts from zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from evenhand.stats.checks import PART_LEEWAY, PendingCheck
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.grid import AXIS, SAMPLED, PairedGrids, compact
from evenhand.stats.groups import Levels, axes_of, divisions, label, one_row, stated
from evenhand.stats.harm import SPARE, SURE, Harm, bounded, greatest, least
from evenhand.stats.harm_within import HEAVY_TAILS, pooled, robust_spread, search_units, unit_names
from evenhand.stats.proportions import ALPHA
from evenhand.stats.treatment import Treatment

CLEAR = 4  # standard errors
OTHERS = "the other groups"


class GroupPairs:
    """The groups, or the levels of one axis, at two stages. Higher values are better."""

    def __init__(self, rows: pd.DataFrame, before: pd.Series, after: pd.Series, axis: str, counted: bool) -> None:
        """`counted` says that the values are yes or no, so that one row can move by 100 points."""
        was, now = Levels(rows, before, [axis]), Levels(rows, after, [axis])
        self.weights = now.each(axis)
        self.empty = now.grid.empty or len(self.weights) < 2
        if self.empty:
            return
        self.step = counted * one_row(rows, axis)
        self.grids = PairedGrids(was.grid, now.grid, self.step)
        self._ranked = sorted(self.weights, key=lambda name: was.grid.means @ self.weights[name])
        self._levels: dict[str, set[tuple[str, str]]] = {name: set() for name in self.weights}
        for other in axes_of(rows) if axis == "group" else ():
            alone = (
                rows.loc[stated(rows, [other]), ["group", other]].drop_duplicates().drop_duplicates("group", keep=False)
            )
            for group, level in alone.itertuples(index=False) if alone[other].nunique() > 1 else ():
                self._levels[group].add((other, level))
        self._p_ahead = cache(self._p_of_lead)

    def _p_of_lead(self, one: str, other: str) -> float:
        """The p-value for `one` not having been ahead of `other` in the base."""
        lead = self.weights[one] - self.weights[other]
        found = self.grids.student(lead, 0 * lead)
        return found.p() / 2 if found.centre > 0 else 1.0

    def _was_ahead(self, one: str, other: str) -> bool:
        return self._p_ahead(one, other) < ALPHA

    def old_gaps(self, group: str, rival: str) -> dict[tuple[str, str], float]:
        """The base's gaps (ahead, behind) that may stand for how far `group` was behind, each with its error rate.

        Beside its gap to this rival and no gap at all, there are two that let a repair proceed in steps. If the rival
        was held back too and has recovered, the group was already behind the well-treated groups. If both were
        favoured and only the rival still is, the rival was already ahead of the middle group.
        """
        sure = min(self._p_ahead(group, rival), self._p_ahead(rival, group)) < SURE
        found = {(rival, group): ALPHA if sure else ALPHA - SPARE, (group, group): ALPHA if sure else SPARE}
        count, levels = len(self._ranked), self._levels
        # One favoured group does not set the standard. Of white men, white women and Black men, the first lie between.
        tops = [self._ranked[min(3 * count // 4, count - 2)]]
        if not levels[group] & levels[rival]:
            tops += [name for name in levels if levels[name] & levels[group] and levels[name] & levels[rival]]
        found |= {(top, group): ALPHA for top in tops if self._was_ahead(top, rival) and self._was_ahead(top, group)}
        middle = self._ranked[count // 2]
        if self._was_ahead(group, middle) and self._was_ahead(rival, middle):
            found[rival, middle] = ALPHA
        return found

    def harm(self, group: str, rival: str, margin: float) -> Harm:
        now = self.weights[rival] - self.weights[group]
        return least(
            [
                bounded(self.grids.student(self.weights[behind] - self.weights[ahead], now), margin, alpha)
                for (ahead, behind), alpha in self.old_gaps(group, rival).items()
            ]
        )


def harm_between(before: Treatment, after: Treatment) -> Iterator[PendingCheck]:
    metric, rows = before.metric, compact(after.rows)
    sign = -1 if metric.favours == "lower" else 1
    was, now = sign * before.values, sign * after.values
    if metric.void and not after.metric.void:  # such a base has no old bias to its credit
        was = pd.Series(0.0, rows.index)
    directed, margin = metric.favours is not None, metric.margin or 0

    def checks(rivals: GroupPairs, axis: str, leeway: float, stratum: str = "") -> Iterator[PendingCheck]:
        for group in rivals.weights if not rivals.empty and rivals.grids.n > 1 else ():
            found = {rival: rivals.harm(group, rival, margin) for rival in rivals.weights if rival != group}
            rival, n = max(found, key=lambda name: found[name].size), rivals.grids.n
            own = np.inf if stratum and n < FEWEST_UNITS else leeway
            place: dict[str, Any] = {"group": label(axis, group), "against": label(axis, rival), "stratum": stratum}
            worst = greatest(list(found.values()))
            yield PendingCheck.of(metric, worst, own, len(found), directed=directed, n=n, **place)

    for axis in divisions(rows):
        known = stated(rows, [axis])
        rivals = GroupPairs(rows[known], was[known], now[known], axis, counted=bool(metric.step))
        yield from checks(rivals, axis, after.leeway)
        for stratum, labelled in after.in_strata():
            inside = labelled & known
            part = rows[inside].drop(columns=SAMPLED, errors="ignore")  # a stratum stands for itself alone
            within = GroupPairs(part, was[inside], now[inside], axis, counted=bool(metric.step))
            yield from checks(within, axis, max(after.leeway, PART_LEEWAY), stratum)
        # An axis that cuts across the groups makes smaller ones, whose harms can cancel in both of the larger.
        if len(rows[list({"group", axis})].drop_duplicates()) > max(rows["group"].nunique(), rows[axis].nunique()):
            crossed = (rows["group"].astype(str) + ", " + rows[axis].astype(str)).astype("category")
            finer = rows.assign(**{f"{AXIS}group": rows["group"]}, group=crossed)
            yield from checks(GroupPairs(finer, was, now, "group", bool(metric.step)), "group", PART_LEEWAY)
        if after.units and not rivals.empty and rows["unit"].nunique() > 1:
            for each in _in_units(after, rows[known], was[known], now[known], axis, rivals):
                yield replace(each, check=each.check.model_copy(update={"directed": directed}))


def _in_units(
    treatment: Treatment, rows: pd.DataFrame, was: pd.Series, now: pd.Series, axis: str, rivals: GroupPairs
) -> Iterator[PendingCheck]:
    """A group's harm in one unit is its mean harm against all rivals. Its people tell how much of that is noise."""
    names, others = list(rivals.weights), len(rivals.weights) - 1
    people = pd.DataFrame({"was": was, "now": now, "change": now - was})
    people = people.groupby([rows["unit"], rows[axis], rows["person_unit"]], observed=True).mean()
    cells = people.groupby(level=[0, 1], observed=True)
    table = cells.mean().assign(own=cells["change"].var() / cells.size()).unstack()
    table = table[table["now"].notna().all(axis=1)]
    before, after, own = (table[column][names].to_numpy() for column in ("was", "now", "own"))  # [units, groups]
    behind, ahead = np.zeros((2, *after.shape))
    for (g, group), (r, rival) in permutations(enumerate(names), 2):
        old = [before[:, names.index(top)] - before[:, names.index(low)] for top, low in rivals.old_gaps(group, rival)]
        each = (after[:, r] - after[:, g] - np.max(old, axis=0)) / others
        behind[:, g] += each
        ahead[:, r] += each

    # With one person to a cell, the usual cell shows the noise.
    own = np.nan_to_num(own, nan=robust_spread(np.diff(after - before, axis=1)) ** 2 / 2).clip(rivals.step**2 / 2)
    noise = own + (own.sum(axis=1, keepdims=True) - own) / others**2
    # One group's move also moves the others against it, by far less. That echo is no harm of theirs.
    largest = np.maximum(behind, ahead).max(axis=1, keepdims=True)
    floor = np.where(largest > CLEAR * np.sqrt(noise), largest / 2, 0)
    behind, ahead = (np.where((each > 0) & (each < floor), 0, each) for each in (behind, ahead))
    # A single unit's own spread is itself noisy, so it is never taken to be below the usual one.
    errors = np.sqrt(np.maximum(noise, noise.mean(axis=0)))

    called, df = unit_names(treatment, table.index), max(int(cells.size().min()) - 1, HEAVY_TAILS)
    for g, name in enumerate(names):
        sides = [(behind, label(axis, name), OTHERS), (ahead, OTHERS, label(axis, name))]
        for harms, group, against in sides if others > 1 else sides[:1]:
            place = {"group": group, "against": against}
            yield from pooled(treatment.metric, harms[:, g], noise[:, g], **place)
            yield from search_units(treatment.metric, harms[:, g], errors[:, g], called, df, **place)
