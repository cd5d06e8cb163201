"""From the runs of one cell to one figure: which of them count as seeds, and their mean."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from evenhand.report.comparison.cells import Cell, Measure, Observation
from evenhand.report.comparison.runs import Place
from evenhand.report.formats import Precision
from evenhand.report.rows import Row
from evenhand.stats.estimate import ALL, Metric
from evenhand.stats.proportions import ALPHA

# Another batch size or machine moves a figure by less than this share, and that is no effect of the seed.
ROUNDING = 1e-4
VERDICTS = ("better", "same", "worse", "degraded", "inconclusive")


@dataclass(frozen=True)
class Summary:
    """One figure. With one seed the intervals are the run's own, over items; with more they are over seeds."""

    seeds: int
    n: int
    n_most: int  # above n where each seed edited other items
    value: float
    low: float
    high: float
    base: float
    delta: float
    delta_low: float
    delta_high: float
    # The seeds' mean distance from the ideal, and its change. Seeds at 40 and 60 are not unbiased on average.
    distance: float
    distance_change: float
    verdicts: tuple[str, ...]

    @property
    def over(self) -> str:
        return "seeds" if self.seeds > 1 else "items"

    @property
    def tally(self) -> str:
        if self.seeds == 1:
            return "".join(self.verdicts)
        counts = Counter(self.verdicts)
        return ", ".join(f"{counts[word]} {word}" for word in VERDICTS if counts[word])

    def columns(self) -> dict[str, Any]:
        """For a CSV file, unrounded."""
        numbers = {name: value for name, value in asdict(self).items() if name != "verdicts"}
        return {**numbers, "interval_over": self.over, "verdict": self.tally}


@dataclass(frozen=True)
class Result:
    """One measure of one cell."""

    cell: Cell
    measure: Measure
    counted: list[Observation]
    figures: dict[Place, Summary]
    notes: list[str]
    seeds: int  # that reached it, counted or not


def results(observations: Iterable[Observation]) -> list[Result]:
    alike = defaultdict(list)
    for each in observations:
        alike[each.cell, each.measure].append(each)
    return [_result(members) for members in alike.values()]


def summaries(seeds: Sequence[dict[Place, Row]], metric: Metric) -> dict[Place, Summary]:
    places = dict.fromkeys(place for rows in seeds for place in rows)
    return {place: _summary([rows[place] for rows in seeds if place in rows], metric) for place in places}


def precision(figures: Iterable[Summary]) -> Precision:
    columns = ["value", "low", "high", "base", "delta_low", "delta_high"]
    return Precision.of(pd.DataFrame([vars(each) for each in figures], columns=columns, dtype=float))


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean of two or more values and Student's 95% interval. One broken seed breaks the mean: it is not dropped."""
    if len(set(values)) == 1:  # seeds that tie show no spread, and that is no certainty
        return values[0], math.nan, math.nan
    n = len(values)
    mean = sum(values) / n
    error = math.hypot(*(value - mean for value in values)) / math.sqrt(n * (n - 1))
    half = float(scipy.special.stdtrit(n - 1, 1 - ALPHA / 2)) * error
    return mean, mean - half, mean + half


def _result(members: list[Observation]) -> Result:
    by_seed, by_weights, notes = defaultdict(list), defaultdict(list), []
    for each in members:
        by_seed[each.run.seed].append(each)
    for seed, reruns in by_seed.items():
        latest = max(reruns, key=lambda each: each.run.record.started if each.run.record else "")
        by_weights[latest.reading.stage.fingerprint].append(latest)
        if not _agree(reruns):
            notes.append(f"reruns of seed {seed} disagree, and the latest is used")
    counted = [each for twins in by_weights.values() for each in (twins[:1] if _agree(twins) else twins)]
    if len(by_weights) < len(by_seed):
        if len(by_weights) == 1 and len(counted) > 1:
            notes.append("same weights: the seeds vary only the measurement")
        elif members[0].cell.chain.key:
            notes.append(f"{len(by_seed)} seeds gave {len(by_weights)} distinct model{'s' * (len(by_weights) > 1)}")
    measure = members[0].measure
    figures = summaries([each.reading.rows for each in counted], measure.metric)
    if len(counted) > 1 and _agree(counted):
        notes.append(f"all {len(counted)} seeds gave this figure, so there is no interval over seeds")
    return Result(members[0].cell, measure, counted, figures, notes, len(by_seed))


def _agree(members: Sequence[Observation]) -> bool:
    places = [place for place in members[0].reading.rows if place[1] == ALL]
    values = np.array([[each.reading.rows[place].value for place in places] for each in members])
    return len(members) == 1 or bool(np.allclose(values, values[0], rtol=ROUNDING, atol=1e-9, equal_nan=True))


def _summary(rows: Sequence[Row], metric: Metric) -> Summary:
    first, count = rows[0], len(rows)
    if count == 1:
        value, change = (first.value, first.low, first.high), (first.delta, first.delta_low, first.delta_high)
    else:
        value, change = mean_interval([row.value for row in rows]), mean_interval([row.delta for row in rows])
    distance = sum(abs(row.value - row.ideal) for row in rows) / count
    return Summary(
        count,
        min(row.n for row in rows),
        max(row.n for row in rows),
        value[0],
        *metric.clipped(*value[1:]),
        sum(row.base for row in rows) / count,
        *change,
        distance,
        distance - sum(abs(row.base - row.ideal) for row in rows) / count,
        tuple(row.verdict for row in rows if row.verdict),
    )
