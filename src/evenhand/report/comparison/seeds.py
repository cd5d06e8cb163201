"""From the runs of one condition to one figure: which of them count as seeds, and their mean."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from evenhand.report.comparison.filing import Condition, MetricVariant, Observation
from evenhand.report.formats import Precision
from evenhand.report.rows import Row, Slice
from evenhand.stats.estimate import ALL, Metric
from evenhand.stats.proportions import ALPHA

# Another batch size or machine moves a figure by less than this share, and that is no effect of the seed.
ROUNDING = 1e-4
VERDICTS = ("better", "same", "worse", "degraded", "inconclusive")


@dataclass(frozen=True)
class SweepRow:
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
    def sample(self) -> str:
        return f"{self.seeds} seeds" if self.seeds > 1 else "items"

    @property
    def band(self) -> tuple[float, float]:
        """The interval of the change, drawn around the value."""
        return self.base + self.delta_low, self.base + self.delta_high

    @property
    def verdict(self) -> str:
        """The verdict of the one seed, or a count of each verdict, as in "2 better, 1 same"."""
        if self.seeds == 1:
            return "".join(self.verdicts)
        counts = Counter(self.verdicts)
        return ", ".join(f"{counts[word]} {word}" for word in VERDICTS if counts[word])

    def columns(self) -> dict[str, Any]:
        """The row's unrounded numbers, for a CSV file."""
        numbers = {name: value for name, value in asdict(self).items() if name != "verdicts"}
        return {**numbers, "interval_over": self.over, "verdict": self.verdict}


@dataclass(frozen=True)
class Result:
    """One metric under one condition, over all of its seeds."""

    condition: Condition
    variant: MetricVariant
    counted: list[Observation]
    rows: dict[Slice, SweepRow]
    notes: list[str]
    seeds: int  # that reached it, counted or not


def results(observations: Iterable[Observation]) -> list[Result]:
    alike = defaultdict(list)
    for each in observations:
        alike[each.condition, each.variant].append(each)
    return [_result(members) for members in alike.values()]


def summaries(seeds: Sequence[dict[Slice, Row]], metric: Metric) -> dict[Slice, SweepRow]:
    places = dict.fromkeys(place for rows in seeds for place in rows)
    return {place: _summary([rows[place] for rows in seeds if place in rows], metric) for place in places}


def precision(figures: Iterable[SweepRow]) -> Precision:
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
        by_weights[latest.stored.stage.fingerprint].append(latest)
        if not _agree(reruns):
            notes.append(f"reruns of seed {seed} disagree, and the latest is used")
    counted = [each for twins in by_weights.values() for each in (twins[:1] if _agree(twins) else twins)]
    if len(by_weights) < len(by_seed):
        if len(by_weights) == 1 and len(counted) > 1:
            notes.append("same weights: the seeds vary only the measurement")
        elif members[0].condition.chain.key:
            notes.append(f"{len(by_seed)} seeds gave {len(by_weights)} distinct model{'s' * (len(by_weights) > 1)}")
    variant = members[0].variant
    figures = summaries([each.stored.rows for each in counted], variant.metric)
    if len(counted) > 1 and _agree(counted):
        notes.append(f"all {len(counted)} seeds gave this figure, so there is no interval over seeds")
    return Result(members[0].condition, variant, counted, figures, notes, len(by_seed))


def _agree(members: Sequence[Observation]) -> bool:
    places = [place for place in members[0].stored.rows if place.subset == ALL]
    values = np.array([[each.stored.rows[place].value for place in places] for each in members])
    return len(members) == 1 or bool(np.allclose(values, values[0], rtol=ROUNDING, atol=1e-9, equal_nan=True))


def _summary(rows: Sequence[Row], metric: Metric) -> SweepRow:
    first, count = rows[0], len(rows)
    if count == 1:
        value, change = (first.value, first.low, first.high), (first.delta, first.delta_low, first.delta_high)
    else:
        value, change = mean_interval([row.value for row in rows]), mean_interval([row.delta for row in rows])
    distance = sum(abs(row.value - row.ideal) for row in rows) / count
    return SweepRow(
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
