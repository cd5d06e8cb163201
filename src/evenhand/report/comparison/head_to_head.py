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

from evenhand.report.comparison.blocks import sweep_blocks
from evenhand.report.comparison.runs import Run
from evenhand.report.comparison.seeds import Result
from evenhand.report.exports import ExportTable
from evenhand.report.rows import Slice
from evenhand.report.tables import Section, table_of
from evenhand.stats.estimate import Estimate, Estimates
from evenhand.stats.inference import compare
from evenhand.stats.proportions import ALPHA

MOST_METHODS = 6  # beyond so many, each is compared only with the first
NOTE = (
    "The difference is the first method's figure minus the second's. Its interval covers the choice of items and, for "
    "a method with several seeds, the choice of seeds. It is not corrected for the number of comparisons."
)
_FIELDS = ("first", "second", "seeds", "difference", "95% interval")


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
    metric = seeds[0].metric_with_limits
    if crossed := seeds[0].crossed:
        shifts = np.mean([each.crossed.shifts for each in seeds if each.crossed], axis=0)
        crossed = replace(crossed, shifts=tuple(shifts))
    return replace(seeds[0], metric=metric, value=float(value), pseudo=pseudo, binary=False, crossed=crossed)


def head_to_head(title: str, results: Sequence[Result]) -> ExportTable | None:
    """Compare the last stages of the runs of one setup. Return None unless there are two or more."""

    @cache
    def stored(run: Run) -> Estimates:
        return run.folder.estimates(run.stages[-1].name)

    def seeds(result: Result, place: Slice) -> list[Estimate]:
        wanted = result.variant.name, result.variant.protocol, *place
        return [
            each
            for seed in result.counted
            for each in stored(seed.run)[result.variant.evaluator]
            if (each.metric.name, each.metric.protocol, each.group, each.subset) == wanted
        ]

    sections = []
    records: list[dict[str, Any]] = []
    for block in sweep_blocks(filter(_is_last, results)):
        variant, digits = block.variant, block.precision
        for place in block.overall():
            about = {"measure": variant.title, "metric": variant.name, "protocol": variant.protocol} | place._asdict()
            having, rows = block.having(place), []
            pairs = list(itertools.combinations(having, 2))
            for second, first in pairs if len(having) <= MOST_METHODS else pairs[: len(having) - 1]:
                ours, theirs = seeds(first, place), seeds(second, place)
                if not all(np.array_equal(each.units, ours[0].units) for each in (*ours, *theirs)):
                    continue
                delta, low, high = difference(ours, theirs)
                counts = f"{len(ours)} and {len(theirs)}"
                who = {"first": first.condition.label, "second": second.condition.label, "seeds": counts}
                rows.append(who | {"difference": digits.change(delta), "95% interval": digits.interval(low, high, "+")})
                records.append({**about, **who, "difference": delta, "low": low, "high": high})
            sections.append(Section(rows, block.title(place)))
    return ExportTable(title, table_of(_FIELDS, sections), pd.DataFrame(records), [NOTE]) if records else None


def _is_last(result: Result) -> bool:
    return bool(result.condition.chain.key) and all(each.stored.stage is each.run.stages[-1] for each in result.counted)
