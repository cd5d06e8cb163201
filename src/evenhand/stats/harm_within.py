"""Harm that a group's mean hides: in a stratum, in one unit, or in many units whose changes cancel."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from evenhand.stats.checks import PART_LEEWAY, PendingCheck
from evenhand.stats.estimate import FEWEST_UNITS, Estimate, Floats, Metric
from evenhand.stats.estimators import by_group
from evenhand.stats.harm import Harm, bounded, harm, overshot
from evenhand.stats.proportions import ALPHA
from evenhand.stats.student import Student
from evenhand.stats.treatment import Treatment

HEAVY_TAILS = 5  # degrees of freedom for noise that is judged by the usual unit, since some units always move more
MOST_UNITS = 5  # of one group, that get a check of their own
FAR_OUT = 8  # how many standard deviations, or margins, a unit may move by chance
SCATTERED = "some of the items"
_NORMAL_MAD = 0.6745

UnitNames = NDArray[np.str_]


def harm_within(before: Treatment, after: Treatment) -> Iterator[PendingCheck]:
    """Check strata and units, where each value is itself a gap or a score. Whole groups have figures of their own."""
    metric, rows = before.metric, after.rows
    was = before.values
    if metric.void and not after.metric.void and metric.ideal is not None:
        was = pd.Series(metric.ideal, rows.index)
    groups, units, values = _groups(rows), pd.factorize(rows["unit"])[0], np.stack([was, after.values])
    for stratum, inside in after.in_strata():
        for group, members in groups.items():
            chosen = np.flatnonzero(members & inside.to_numpy())
            # Too few units cannot stand for others. They can still show harm to themselves, with rows as the sample.
            few = len(set(units[chosen])) < FEWEST_UNITS
            ids, codes = np.unique(chosen if few else units[chosen], return_inverse=True)
            if len(ids) >= FEWEST_UNITS:
                plain = replace(metric, void="", step=metric.step * len(ids) / len(chosen))
                old, new = (np.bincount(codes, each[chosen]) / np.bincount(codes) for each in values)
                both = _estimates(plain, ids, old, new)
                found = harm(*both)
                # Where a stratum only moved along with its group, harm to it can still be shown but needs no bound.
                if along := _mended(metric, *values[:, members]):
                    found = replace(
                        found, bound=min(found.bound, harm(*_estimates(plain, ids, old + along, new)).bound)
                    )
                leeway = math.inf if few else max(after.leeway, PART_LEEWAY)
                place: dict[str, Any] = {"group": group, "stratum": stratum, "n": len(ids)}
                yield PendingCheck.of(metric, found, leeway, overshot=overshot(*both), **place)
    if after.units:
        yield from _in_units(after, was)


def _mended(metric: Metric, was: Floats, now: Floats) -> float:
    """How far a group's mean has moved towards the ideal."""
    whole = 0.0 if metric.ideal is None else metric.ideal - was.mean()
    return float(np.nan_to_num(np.clip(now.mean() - was.mean(), min(whole, 0), max(whole, 0))))


def _estimates(metric: Metric, ids: NDArray[np.intp], *stages: Floats) -> list[Estimate]:
    return [Estimate(metric, "", float(each.mean()), ids.astype(str), each) for each in stages]


def _in_units(treatment: Treatment, before: pd.Series) -> Iterator[PendingCheck]:
    metric, rows = treatment.metric, treatment.rows
    cells = pd.DataFrame({"was": before, "now": treatment.values, "change": treatment.values - before})
    units = cells.groupby([rows["group"].fillna(""), rows["unit"]])
    sizes, (was, now, change) = units.size(), units.mean().to_numpy().T
    groups = _groups(sizes.index.to_frame())
    if metric.ideal is None:
        harms, usual = change if metric.direction == "lower" else -change, robust_spread(change)
    else:
        along = was - metric.ideal  # a unit may also move as its whole group does
        for at in groups.values():
            along[at] = was[at] - metric.ideal + _mended(metric, was[at], now[at])
        was, now = was - metric.ideal, now - metric.ideal
        harms = np.maximum(now - np.maximum(was, along).clip(min=0), np.minimum(was, along).clip(max=0) - now)
        # A repair shrinks all gaps by some share, and that part of their change is no noise.
        usual = min(robust_spread(now - share * was) for share in np.linspace(0, 1, 11))
    own = np.fmax(units["change"].var() / sizes, (metric.step / sizes) ** 2).to_numpy()
    noise, names = own.clip(min=usual**2), unit_names(treatment, sizes.index.get_level_values("unit"))
    for group, at in groups.items():
        yield from pooled(metric, harms[at], noise[at], group=group)
        if treatment.units != "pooled":
            yield from search_units(metric, harms[at], np.sqrt(noise[at]), names[at], HEAVY_TAILS, group=group)
        if treatment.units == "ruled out":
            # The largest of hundreds of changes is large by chance, so the ceiling can double where all units move.
            leeway = float(np.clip(FAR_OUT * usual / (metric.margin or 1), PART_LEEWAY, 2 * PART_LEEWAY))
            bounds = harms[at] + scipy.special.ndtri(1 - ALPHA) * np.sqrt(own[at])
            found, name = Harm(harms[at][bounds.argmax()], bounds.max(), 1.0, 1.0), names[at][bounds.argmax()]
            yield PendingCheck.of(metric, found, leeway, 0, of_units=True, group=group, stratum=name, n=len(bounds))


def search_units(
    metric: Metric, harms: Floats, errors: Floats, names: UnitNames, df: int, **place: Any
) -> Iterator[PendingCheck]:
    """The units whose harm is surest, among those in which it is over the margin if there are any."""
    margin = metric.margin or 0
    order = np.lexsort((-harms / (errors + np.finfo(float).eps), harms <= margin))
    for rank, unit in enumerate(order[: np.clip((harms > margin).sum(), 1, MOST_UNITS)]):
        found = bounded(Student(float(harms[unit]), float(errors[unit]), 0, df + 1), margin)
        comparisons = 0 if rank else len(harms)
        yield PendingCheck.of(
            metric, found, math.inf, comparisons, True, stratum=str(names[unit]), n=len(harms), **place
        )


def pooled(metric: Metric, harms: Floats, noise: Floats, **place: Any) -> Iterator[PendingCheck]:
    """The root mean square of the units' harm, less what noise adds to it.

    A unit with a positive harm h and noise of variance v counts h² − v, and any other counts 0. That averages to zero
    where there is only noise, and to the true square where the harm is large (Stein's unbiased estimate). Even rounding
    to 8 bits moves a rare sentence by many nats, so there is a limit to what one unit can count.
    """
    if len(harms) < FEWEST_UNITS:
        return
    margin = metric.margin or 0
    squares = np.where(harms > 0, np.minimum(harms**2 - noise, (FAR_OUT * margin) ** 2), 0)
    found = bounded(Student.of(float(squares.mean()), squares), margin**2)
    found = replace(found, size=math.sqrt(max(found.size, 0)), bound=math.sqrt(max(found.bound, 0)))
    yield PendingCheck.of(metric, found, PART_LEEWAY, stratum=SCATTERED, n=len(harms), **place)


def robust_spread(values: Floats) -> float:
    """The standard deviation that the middle half of the values implies."""
    return float(np.median(np.abs(values - np.median(values)))) / _NORMAL_MAD


def unit_names(treatment: Treatment, units: pd.Index) -> UnitNames:
    names = dict(zip(treatment.rows["unit"].tolist(), treatment.rows[treatment.unit_names].tolist(), strict=True))
    return np.array([names[unit] for unit in units], dtype=str)


def _groups(rows: pd.DataFrame) -> dict[str, NDArray[np.bool_]]:
    """The rows of each group, and all rows together only if some are in no group."""
    places = pd.DataFrame({"group": rows["group"].to_numpy()})
    found = [(name, places.index.isin(own.index)) for name, own in by_group(places, "group")]
    return dict(found[1:] if sum(own.sum() for _, own in found[1:]) == len(rows) else found)
