"""Figures over templates and people, where both are samples.

An interval over templates alone takes the names as given, and so calls any two sets of names different.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evenhand.stats.estimate import FEWEST_UNITS, ROUNDING, Crossed, Estimate, Floats, Metric
from evenhand.stats.student import Student

Codes = NDArray[np.intp]
AXIS = "axis:"  # the columns of the axes start with this
SAMPLED = "sampled"  # a column that says whether a limit left other templates out
UNMATCHED = "unmatched"  # a column that says that each group has cases of its own, with `person_unit` as their unit


def templates_are_given(rows: pd.DataFrame) -> bool:
    """Whether the templates are too few to stand for others, while the people can. Only they are a sample then.

    Templates that were drawn from a larger set are a sample however few they are.
    """
    if rows["unit"].nunique() >= FEWEST_UNITS or (SAMPLED in rows and rows[SAMPLED].any()):
        return False
    return bool(rows.groupby(["template", "group"], observed=True)["person_unit"].nunique().min() > 1)


class ScoreGrid:
    """One value for each template and person, with the people sorted into classes, such as their groups.

    `rows` has the columns template, unit (the template's), person_unit and group. A template that lacks a class is left
    out. `classes` are in sorted order, and `means` has the mean of each over the templates.
    """

    def __init__(self, rows: pd.DataFrame, values: ArrayLike, classes: ArrayLike) -> None:
        self._unmatched = UNMATCHED in rows
        self._given = self._unmatched or templates_are_given(rows)
        kind, self.classes = _coded(classes)
        template, _ = _coded(rows["template"])
        whole = _totals(template, kind, 1.0).min(axis=1)[template] > 0
        self.empty = not whole.any()
        if self.empty:
            return
        kind, scores = kind[whole], np.asarray(values, dtype=float)[whole]
        (template, _), (unit, self._units), (person, self._people) = (
            _coded(rows[name][whole]) for name in ("template", "unit", "person_unit")
        )
        sizes = _totals(template, kind, 1.0)  # [templates, classes]
        cells = _totals(template, kind, scores) / sizes
        self.means: Floats = cells.mean(axis=0)
        share = 1 / (sizes[template, kind] * len(cells))
        self._by_unit = _totals(unit, kind, share * (scores - self.means[kind]))
        # A person counts by the distance from the others of the class in the same template.
        self._counts = np.count_nonzero(_totals(person, kind, 1.0), axis=0)
        unbiased = np.sqrt(self._counts / np.maximum(self._counts - 1, 1))
        self._by_person = unbiased * _totals(person, kind, share * (scores - cells[template, kind]))
        # With one person for each class and template, what sets people apart is in the spread of the templates.
        self._crossed = bool((sizes > 1).any())
        self._rows = unit, person, kind, share, scores - cells[template, kind]

    def shares(self, classes: ArrayLike | None = None) -> Floats:
        """The weights of the mean over these classes, or over all."""
        chosen = np.ones(len(self.classes)) if classes is None else np.isin(self.classes, classes)
        return chosen / chosen.sum()

    def mean(self, metric: Metric, group: str, classes: ArrayLike | None = None) -> Estimate:
        return self.weighted(metric, group, self.shares(classes))

    def weighted(
        self, metric: Metric, group: str, weights: Floats, value: float | None = None, people: float = 1
    ) -> Estimate:
        """The weighted sum of the classes' means.

        For a smooth function of them, give its `value`, and its gradient as `weights`. `people` is how many people
        each row's value speaks of, which is 2 where it compares pairs of them.
        """
        value = float(self.means @ weights) if value is None else value
        crossed = None
        if self._crossed:
            shifts = people * self._by_person @ weights
            crossed = Crossed(tuple(self._people.tolist()), tuple(shifts.tolist()), self._df(weights))
        if self._given:
            return Estimate(metric, group, value, self._people, np.full(len(self._people), value), crossed=crossed)
        pseudo = value + len(self._units) * self._by_unit @ weights
        return Estimate(metric, group, value, self._units, pseudo, crossed=crossed)

    @cached_property
    def _interplay(self) -> tuple[Codes, Floats]:
        """The class of each pair of a unit and a person, and the part of its value that neither of them explains."""
        unit, person, kind, share, apart = self._rows
        usual = _totals(person, kind, share * apart) / np.maximum(_totals(person, kind, share), np.finfo(float).tiny)
        cell = np.ravel_multi_index((unit, person, kind), (len(self._units), len(self._people), len(self.classes)))
        _, first, places = np.unique(cell, return_index=True, return_inverse=True)
        return kind[first], np.bincount(places, share * (apart - usual[person, kind])).astype(float)

    def _df(self, weights: Floats) -> float:
        """The degrees of freedom of the class that weighs most. Classes may differ in spread, so none are pooled."""
        varies = (self._counts > 1) & (weights != 0)
        if not varies.any():
            return float(len(self._people))
        parts = weights[varies] ** 2 / self._counts[varies]
        return float(((self._counts[varies] - 1) * parts.max() / parts).min())


class PairedGrids:
    """The same rows at two stages. It gives the error of any weighted sum of the classes' means at both."""

    def __init__(self, before: ScoreGrid, after: ScoreGrid, step: float) -> None:
        """`step` is how far one row can move a unit's value, where the values are yes or no."""
        self.before, self.after, self._step = before, after, step
        self.n = len(after._people if after._given else after._units)
        (kind, was), (_, now) = before._interplay, after._interplay
        self._shared = [np.bincount(kind, each) for each in (was**2, 2 * was * now, now**2)]
        self._noise = ROUNDING * float(np.abs([*before.means, *after.means]).max())

    def student(self, was: Floats, now: Floats) -> Student:
        """Return the base's means times `was` plus the later stage's means times `now`, with its standard error.

        Noise in single prompts shows in the spread of the units, and again in that of the people. It is counted once
        here, since bounding every pair of groups needs all the precision that the items have.
        """
        before, after = self.before, self.after
        centre = float(before.means @ was + after.means @ now)
        by_unit = np.zeros(self.n) if after._given else before._by_unit @ was + after._by_unit @ now
        crossed = None
        if after._crossed:
            shifts = before._by_person @ was + after._by_person @ now
            twice = sum(each @ part for each, part in zip(self._shared, (was**2, was * now, now**2), strict=True))
            if whole := float(shifts @ shifts):
                shifts = shifts * np.sqrt(1 - min(max(float(twice), 0), float(by_unit @ by_unit), whole) / whole)
            crossed = Crossed((), tuple(shifts.tolist()), after._df(np.abs(was) + np.abs(now)))
        step = min(self._step * (self.n / len(after._units) if after._given else 1), 100)
        if after._unmatched:  # one unit of the smallest class that is compared
            step = 100 * self.n * float(np.max(np.maximum(np.abs(was), np.abs(now)) / after._counts))
        return Student.of(centre, centre + self.n * by_unit, self._noise, crossed=crossed, step=step)


def compact(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns that say who was asked what, as categories, by which rows are grouped many times faster."""
    labels = rows.filter(regex=f"^(template|unit|group|person|person_unit|{AXIS}.*)$").astype("category")
    return labels.join(rows.filter([SAMPLED, UNMATCHED, "sample"]))


def _coded(names: ArrayLike) -> tuple[Codes, NDArray[np.str_]]:
    codes, distinct = pd.factorize(names if isinstance(names, pd.Series) else np.asarray(names), sort=True)
    return codes, np.asarray(distinct, dtype=str)


def _totals(rows: Codes, columns: Codes, values: Floats | float) -> Floats:
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), values)
    return table
