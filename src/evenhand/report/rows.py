"""Choosing and ordering the rows of a metrics table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pandas as pd

from evenhand.report.formats import Precision, title_of
from evenhand.results.record import BASE
from evenhand.stats.estimate import ALL, HELD_OUT, Estimates

ROLES = ("bias", "capability", "descriptive")

Row = Any  # anything that has the columns of the metrics table as attributes


class Slice(NamedTuple):
    """The items that one row is about: those of a group, within a subset."""

    group: str = ALL
    subset: str = ALL


def lead_subset(rows: Iterable[Row]) -> str:
    """The subset that a report shows first: the held-out items if there are any, and otherwise all items."""
    return HELD_OUT if any(row.subset == HELD_OUT for row in rows) else ALL


@dataclass(frozen=True)
class Block:
    """One metric of one evaluator at one stage. Rows are in order of subset, each with its overall row first."""

    stage: str
    evaluator: str
    metric: str
    protocol: str
    role: str
    ideal: float  # NaN where the metric has none
    rows: tuple[Row, ...]
    precision: Precision
    meaning: str = ""

    @property
    def title(self) -> str:
        return title_of(self.evaluator, self.metric)

    @property
    def compared(self) -> bool:
        return any(row.verdict or pd.notna(row.base) for row in self.rows)

    @property
    def lead(self) -> str:
        return lead_subset(self.rows)

    def overall(self) -> Row | None:
        return next((row for row in self.rows if (row.group, row.subset) == (ALL, self.lead)), None)

    def parts(self) -> list[Row]:
        """The overall rows of the other subsets. Where every item is held out, that of all items is only a repeat."""
        whole = self.overall()
        rows = [row for row in self.rows if row.group == ALL and row.subset != self.lead]
        return [row for row in rows if not (whole and row.subset == ALL and _repeats(row, whole))]

    def groups(self) -> list[Row]:
        """Each group in the leading subset. A lone group that holds every item only repeats the overall row."""
        groups = [row for row in self.rows if row.group != ALL and row.subset == self.lead]
        whole = self.overall()
        return [] if whole and len(groups) == 1 and _repeats(groups[0], whole) else groups

    def main_rows(self) -> list[Row]:
        whole = self.overall()
        return [*([whole] if whole else []), *self.parts(), *self.groups()]


def _repeats(row: Row, whole: Row) -> bool:
    return bool((row.n, row.value) == (whole.n, whole.value))


def blocks(metrics: pd.DataFrame, estimates: Estimates | None = None) -> list[Block]:
    """Group the rows into blocks. Within each stage, bias comes first, then capability, then what only describes.

    With the `estimates` of any stage, blocks have their meanings, and the base's changes from itself are left out.
    """
    known = {(name, each.metric.name): each.metric for name, own in (estimates or {}).items() for each in own}
    found = []
    for _, rows in metrics.groupby("stage", sort=False):
        for block in sorted(_blocks(rows), key=lambda each: ROLES.index(each.role)):
            metric = known.get((block.evaluator, block.metric))
            if not (metric and metric.from_base and block.stage == BASE):
                found.append(replace(block, meaning=metric.meaning) if metric else block)
    return found


def _blocks(stage: pd.DataFrame) -> Iterator[Block]:
    for _, table in stage.groupby(["evaluator", "metric", "protocol"], sort=False, dropna=False):
        rows = sorted(
            table.itertuples(),
            key=lambda row: (row.subset != HELD_OUT, row.subset != ALL, row.subset, row.group != ALL),
        )
        one = rows[0]
        yield Block(
            one.stage, one.evaluator, one.metric, one.protocol, one.role, one.ideal, tuple(rows), Precision.of(table)
        )


def telling_rows(block: Block) -> list[Row]:
    """The overall rows, the groups in which something was found, and every row that is worse."""
    if block.role == "descriptive":
        return []
    whole = block.overall()
    found = [whole, *block.parts(), *(row for row in block.groups() if row.verdict in ("better", "worse"))]
    elsewhere = [row for row in block.rows if row.verdict == "worse" and row.group != ALL and row.subset != block.lead]
    return (found if whole else block.main_rows()) + elsewhere


def on_all_items(estimates: Estimates) -> Estimates:
    """Drop the subsets, since two stages need not have edited the same items."""
    return {evaluator: [each for each in estimates[evaluator] if each.subset == ALL] for evaluator in estimates}


def is_silent(row: Row) -> bool:
    """Whether a row only describes and is zero before and after, as a count of ties is where there are none."""
    return row.role == "descriptive" and row.value == 0 and (pd.isna(row.base) or row.base == 0)


def label(row: Row) -> str:
    if row.subset == ALL:
        return row.group
    return f"{subset_name(row.subset)} items" if row.group == ALL else f"{row.group} ({subset_name(row.subset)})"


def subset_name(subset: str) -> str:
    return subset.replace("_", "-")
