"""Bias against capability, and the stages that no other beats on both."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evenhand.report.comparison.blocks import sweep_blocks
from evenhand.report.comparison.filing import Condition
from evenhand.report.comparison.seeds import Result, SweepRow, precision
from evenhand.report.exports import ExportTable
from evenhand.report.formats import shortened
from evenhand.report.style import BAND, COLOURS, INK, MUTED, SERIES, canvas
from evenhand.report.tables import Column, Section, Table
from evenhand.stats.estimate import Metric

MOST_NAMES = 14
LINE_HEIGHT = 0.16
CAPTION = (
    "Filled points on the line form the Pareto front: no other stage is as good on both and better on one. "
    "The front goes by the means alone, so it may change with noise. A cross marks a degraded stage. "
    "A bar is the 95% interval of the change from the base, over seeds where there are several."
)


@dataclass(frozen=True)
class Criterion:
    """One judged figure of every stage that has it."""

    title: str
    metric: Metric
    rows: dict[Condition, SweepRow]

    @property
    def aim(self) -> str:
        metric = self.metric
        return f"{metric.direction} is better" if metric.ideal is None else f"distance from {metric.ideal:g}"

    def position(self, condition: Condition) -> float:
        row = self.rows[condition]
        return row.value if self.metric.ideal is None else row.distance

    def bar(self, condition: Condition) -> tuple[float, float]:
        """The 95% interval of the change from the base, as positions. The base has none."""
        low, high = self.rows[condition].band
        if (ideal := self.metric.ideal) is None or math.isnan(low + high):
            return low, high
        near, far = sorted((abs(low - ideal), abs(high - ideal)))
        return 0.0 if low <= ideal <= high else near, far


@dataclass(frozen=True)
class StagePoint:
    label: str
    bias: float
    capability: float
    seeds: int
    degraded: bool
    on_front: bool
    bias_low: float
    bias_high: float
    capability_low: float
    capability_high: float


@dataclass(frozen=True)
class Tradeoff:
    bias: Criterion
    capability: Criterion
    points: list[StagePoint]

    caption: ClassVar[str] = CAPTION

    @property
    def title(self) -> str:
        return f"{self.bias.title} against {self.capability.title}"

    @property
    def name(self) -> str:
        return f"pareto {self.title}"

    def section(self) -> Section[list[str]]:
        x, y = (precision(each.rows.values()) for each in (self.bias, self.capability))
        rows = [
            [
                *(str(number), point.label, str(point.seeds), x.measured(point.bias), y.measured(point.capability)),
                *("yes" if point.on_front else "no", "degraded" * point.degraded),
            ]
            for number, point in enumerate(self.points, 1)
        ]
        return Section(rows, self.title, f"bias: {self.bias.aim} · capability: {self.capability.aim}")

    def draw(self) -> Figure:
        numbered = [(i, p) for i, p in enumerate(self.points, 1) if math.isfinite(p.bias + p.capability)]
        named = sorted(sorted(numbered, key=lambda each: not each[1].on_front)[:MOST_NAMES])  # the front first
        height, below = 2.4, 0.55
        figure, axes = canvas(height, left=0.85, right=0.25, top=0.15, bottom=below + LINE_HEIGHT * (len(named) + 0.5))
        front = sorted((point.capability, point.bias) for _, point in numbered if point.on_front)
        axes.plot([x for x, _ in front], [y for _, y in front], color=SERIES[0], linewidth=1)
        spots: dict[tuple[float, float, bool], list[str]] = {}
        for number, point in numbered:
            colour = COLOURS["degraded"] if point.degraded else SERIES[0] if point.on_front else MUTED
            fill = colour if point.on_front else "white"
            bars: dict[str, Any] = {"color": colour, "linewidth": 0.7, "alpha": 0.5}
            axes.plot([point.capability_low, point.capability_high], [point.bias] * 2, **bars)
            axes.plot([point.capability] * 2, [point.bias_low, point.bias_high], **bars)
            axes.plot(point.capability, point.bias, "X" if point.degraded else "o", color=colour, markerfacecolor=fill)
            if (number, point) in named:
                spots.setdefault((point.capability, point.bias, point.on_front), []).append(str(number))
        for (x, y, on_front), numbers in spots.items():
            side = self.capability.metric.loss_sign * (
                -1 if on_front else 1
            )  # nothing lies on the better side of the front
            offset, align = (4 * side, -9 if on_front else 4), "left" if side > 0 else "right"
            axes.annotate(",".join(numbers), (x, y), xytext=offset, textcoords="offset points", size=8, ha=align)
        for line, (number, point) in enumerate(named):
            y = -(below + LINE_HEIGHT * (line + 0.7)) / height
            text = f"{number}  {shortened(point.label, 70)}"
            axes.text(-0.15, y, text, transform=axes.transAxes, size=8, color=INK if point.on_front else MUTED)
        axes.margins(0.12)
        axes.grid(color=BAND)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set_xlabel(f"{shortened(self.capability.title, 50)}, {self.capability.aim}")
        axes.set_ylabel(f"{shortened(self.bias.title, 36)}\n{self.bias.aim}")
        return figure


def tradeoffs(results: Sequence[Result]) -> list[Tradeoff]:
    """Each overall figure of bias against each of capability, where two stages or more have both."""
    axes: dict[str, list[Criterion]] = {"bias": [], "capability": []}
    for block in sweep_blocks(results):
        metric = block.variant.metric
        for place in block.overall() if metric.judged else []:
            rows = {each.condition: each.rows[place] for each in block.having(place)}
            axes[metric.role].append(Criterion(block.title(place), metric, rows))
    found = [Tradeoff(bias, cost, _points(bias, cost)) for cost in axes["capability"] for bias in axes["bias"]]
    return [each for each in found if len(each.points) > 1]


def pareto_front(costs: Sequence[tuple[float, float]]) -> list[bool]:
    """Whether each point is finite, and no other is as low in both costs and lower in one."""
    finite = [each for each in costs if math.isfinite(sum(each))]
    return [
        each in finite and not any(other != each and other[0] <= each[0] and other[1] <= each[1] for other in finite)
        for each in costs
    ]


def tradeoff_export(title: str, found: Sequence[Tradeoff]) -> ExportTable:
    columns = [Column("point"), Column("stage", "text"), *map(Column, ("seeds", "bias", "capability", "on the front"))]
    records = [
        {"bias_measure": each.bias.title, "bias_is": each.bias.aim, "capability_measure": each.capability.title}
        | vars(point)
        for each in found
        for point in each.points
    ]
    table = Table([*columns, Column("", "verdict")], [each.section() for each in found])
    note = "A distance is the mean of the seeds' distances from the ideal. The front goes by the means alone."
    return ExportTable(title, table, pd.DataFrame(records).rename(columns={"label": "stage"}), [note])


def _points(bias: Criterion, capability: Criterion) -> list[StagePoint]:
    both = [each for each in bias.rows if each in capability.rows]
    costs = [[axis.metric.loss_sign * axis.position(each) for each in both] for axis in (bias, capability)]
    return [
        StagePoint(
            each.label,
            bias.position(each),
            capability.position(each),
            bias.rows[each].seeds,
            "degraded" in bias.rows[each].verdicts + capability.rows[each].verdicts,
            on_front,
            *bias.bar(each),
            *capability.bar(each),
        )
        for each, on_front in zip(both, pareto_front(list(zip(*costs, strict=True))), strict=True)
    ]
