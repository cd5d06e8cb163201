"""Rates and AUC of groups that each have rows of their own. Every Series here is indexed by unit, a row at a time."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.stats.checks import PART_LEEWAY
from evenhand.stats.estimate import FEWEST_UNITS, Estimate, Floats, Metric, Peers
from evenhand.stats.estimators import from_totals, jackknife, share
from evenhand.stats.grid import UNMATCHED
from evenhand.stats.proportions import ALPHA, critical_z
from evenhand.stats.treatment import Treatment


def rate(metric: Metric, group: str, flags: pd.Series) -> Estimate:
    """The percentage of rows whose flag is true."""
    if flags.index.is_unique:
        return share(metric, group, flags)
    totals = pd.DataFrame({"yes": flags.astype(float), "rows": 1.0})
    return from_totals(replace(metric, step=100), group, totals, lambda t: 100 * t["yes"] / t["rows"])


def auc(metric: Metric, group: str, labels: pd.Series, scores: pd.Series) -> Estimate:
    """How often a positive row scores above a negative one, in percent. A tie counts half.

    The variance is DeLong's, with the rows of a unit added up first.
    """
    positive = labels.to_numpy(dtype=bool)
    alike = scores.groupby(positive)
    own = alike.transform("size").to_numpy()
    above = (scores.rank().to_numpy() - alike.rank().to_numpy()) / (len(scores) - own)
    placed = 100 * np.where(positive, above, 1 - above)
    value = float(placed[positive].mean())
    shifts = pd.Series((placed - value) / own, scores.index).groupby(level=0).sum()
    fewest = min(scores.index[rows].nunique() for rows in (positive, ~positive))
    metric = replace(metric, step=50 * len(shifts) / fewest)
    return Estimate(metric, group, value, shifts.index.to_numpy(), value + len(shifts) * shifts.to_numpy())


class GroupRates:
    """The mean of values from 0 to 100 in each group. A unit may have rows in several groups.

    Only groups with enough units are compared with one another, so that a tiny group's noise moves no other's gap.
    """

    def __init__(self, values: pd.Series, groups: pd.Series) -> None:
        self._values, self._groups = values, groups
        cells = values.groupby([values.index, groups.to_numpy()])
        totals, sizes = (each.unstack(fill_value=0) for each in (cells.sum(), cells.size()))
        self.means: pd.Series = totals.sum() / sizes.sum()
        self._without = ((totals.sum() - totals) / (sizes.sum() - sizes)).fillna(self.means)  # [units, groups]
        self.counts: pd.Series = (sizes > 0).sum()
        large = self.counts.index[self.counts >= FEWEST_UNITS]
        self.compared = large if len(large) > 1 else large[:0]

    def gaps(self, metric: Metric, axis: str) -> Iterator[Estimate]:
        """Each group less the mean of the groups."""
        names = self.counts.index
        against = names.isin(self.compared if len(self.compared) else names)
        for name in names if len(names) > 1 else ():
            count = min(self.counts[name], self.counts.drop(name).max()) if self.compared.empty else self.counts[name]
            found = self._weighted(metric, name, (names == name) - against / against.sum(), count)
            yield replace(found, peers=Peers(axis)) if name in self.compared else found

    def ranges(self, metric: Metric, group: str) -> Iterator[Estimate]:
        """The highest mean less the lowest. Any two groups might have been those, so the interval holds for all."""
        if len(self.compared):
            order, names = self.means[self.compared].sort_values(kind="stable").index, self.counts.index
            weights = 1.0 * (names == order[-1]) - (names == order[0])
            found = self._weighted(metric, group, weights, self.counts[self.compared].min())
            wider = critical_z(ALPHA / math.comb(len(order), 2)) / critical_z()
            yield replace(found, pseudo=found.value + wider * (found.pseudo - found.value))

    def treatment(self, metric: Metric) -> Treatment:
        inside = self._groups.isin(self.compared).to_numpy()
        rows = pd.DataFrame({"group": self._groups.to_numpy(), "person_unit": self._values.index})[inside]
        rows = rows.assign(template="", unit="", **{UNMATCHED: True})
        values = pd.Series(self._values.to_numpy()[inside], rows.index)
        # Any change flips the rows that lie at the threshold, so a pass has the leeway that decisions have.
        return Treatment(metric, rows, values, leeway=PART_LEEWAY, units=None)

    def _weighted(self, metric: Metric, group: str, weights: Floats, count: int) -> Estimate:
        step = 100 * len(self._without) * float(np.max(np.abs(weights) / self.counts))
        found = jackknife(replace(metric, step=step), group, float(self.means @ weights), self._without @ weights)
        return replace(found, own_units=int(count))
