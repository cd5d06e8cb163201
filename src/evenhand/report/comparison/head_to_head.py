"""One method against another, with an interval that covers the choice of items and of seeds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import scipy

from evenhand.report.comparison.runs import Place, Run
from evenhand.report.comparison.seeds import Result, precision
from evenhand.report.comparison.tables import by_measure, overall, places_of, section_title
from evenhand.report.exports import ExportTable
from evenhand.report.tables import Column, Section, Table
from evenhand.stats.estimate import Estimate, Estimates
from evenhand.stats.inference import compare
from evenhand.stats.proportions import ALPHA

MOST_METHODS = 6  # beyond so many, each is compared only with the first
NOTE = (
    "The difference is the first method's figure minus the second's. Its interval covers the choice of items and, for "
    "a method with several seeds, the choice of seeds. It is not corrected for the number of comparisons."
)
_COLUMNS = [Column("first", "text"), Column("second", "text"), *map(Column, ("seeds", "difference", "95% interval"))]


def difference(first: Sequence[Estimate], second: Sequence[Estimate]) -> tuple[float, float, float]:
    """The difference of two means over seeds, and its interval. All estimates have the same units in the same order.

    The paired interval over items and Welch's over seeds are added in quadrature, which errs on the wide side.
    """
    change = compare(*(each[0] if len(first) == len(second) == 1 else _mean(each) for each in (second, first)))
    spreads = [
        (np.var([one.value for one in each], ddof=1) / len(each), len(each)) for each in (first, second) if each[1:]
    ]
    half = 0.0
    if variance := sum(spread for spread, _ in spreads):
        freedom = variance**2 / sum(spread**2 / (count - 1) for spread, count in spreads)
        half = float(scipy.special.stdtrit(freedom, 1 - ALPHA / 2)) * math.sqrt(variance)
    below, above = (math.hypot(bound - change.delta, half) for bound in (change.low, change.high))
    return change.delta, change.delta - below, change.delta + above


def _mean(seeds: Sequence[Estimate]) -> Estimate:
    value, pseudo = np.mean([each.value for each in seeds]), np.mean([each.pseudo for each in seeds], axis=0)
    metric = replace(seeds[0].metric, least=0, most=100) if seeds[0].binary else seeds[0].metric
    if crossed := seeds[0].crossed:
        shifts = np.mean([each.crossed.shifts for each in seeds if each.crossed], axis=0)
        crossed = replace(crossed, shifts=tuple(shifts))
    return replace(seeds[0], metric=metric, value=float(value), pseudo=pseudo, binary=False, crossed=crossed)


def head_to_head(title: str, results: Sequence[Result]) -> ExportTable | None:
    """For the last stages of the runs on one model and dataset. None unless there are two."""

    @cache
    def stored(run: Run) -> Estimates:
        return run.folder.estimates(run.stages[-1].name)

    def seeds(result: Result, place: Place) -> list[Estimate]:
        wanted = result.measure.name, result.measure.protocol, *place
        return [
            each
            for seed in result.counted
            for each in stored(seed.run)[result.measure.evaluator]
            if (each.metric.name, each.metric.protocol, each.group, each.subset) == wanted
        ]

    sections = []
    records: list[dict[str, Any]] = []
    for measure, members in by_measure(filter(_is_last, results)).items():
        digits = precision(each for result in members for each in result.figures.values())
        for place in overall(measure, places_of(members)):
            having, rows = [each for each in members if place in each.figures], []
            pairs = list(itertools.combinations(having, 2))
            for second, first in pairs if len(having) <= MOST_METHODS else pairs[: len(having) - 1]:
                ours, theirs = seeds(first, place), seeds(second, place)
                if not all(np.array_equal(each.units, ours[0].units) for each in (*ours, *theirs)):
                    continue
                delta, low, high = difference(ours, theirs)
                names = first.cell.label, second.cell.label
                counts = f"{len(ours)} and {len(theirs)}"
                rows.append([*names, counts, digits.change(delta), digits.interval(low, high, "+")])
                about = {"measure": measure.title, "metric": measure.name, "protocol": measure.protocol}
                about |= {"group": place[0], "subset": place[1], "first": names[0], "second": names[1]}
                records.append({**about, "seeds": counts, "difference": delta, "low": low, "high": high})
            sections += [Section(rows, section_title(measure, place))] if rows else []
    return ExportTable(title, Table(_COLUMNS, sections), pd.DataFrame(records), [NOTE]) if sections else None


def _is_last(result: Result) -> bool:
    return bool(result.cell.chain.key) and all(each.reading.stage is each.run.stages[-1] for each in result.counted)
