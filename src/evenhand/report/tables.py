"""Tables of finished text, which know nothing of the medium that shows them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from evenhand.report.formats import Precision, listed, p_value, plain, title_of
from evenhand.report.rows import Block, Row, label
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.findings import BIASED, Finding

Kind = Literal["text", "number", "verdict"]


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind = "number"


@dataclass(frozen=True)
class Section:
    rows: list[list[str]]
    title: str = ""
    note: str = ""
    meaning: str = ""


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    sections: list[Section]


def _lacks_power(row: Row) -> bool:
    """A group with too few units is inconclusive at any size of change, so no size is detectable in it."""
    return row.verdict == "inconclusive" and row.n >= FEWEST_UNITS


_CELLS: dict[str, Callable[[Row, Precision], str]] = {
    "group": lambda row, _: label(row),
    "n": lambda row, _: plain(row.n),
    "value": lambda row, digits: digits.measured(row.value),
    "ideal": lambda row, _: plain(row.ideal),
    "before": lambda row, digits: digits.value(row.base),
    "after": lambda row, digits: digits.measured(row.value),
    "value interval": lambda row, digits: digits.interval(row.low, row.high),
    "change": lambda row, digits: digits.change(row.delta),
    "change interval": lambda row, digits: digits.interval(row.delta_low, row.delta_high, "+"),
    "p": lambda row, _: p_value(row.p),
    "adjusted p": lambda row, _: p_value(row.p_adjusted),
    "margin": lambda row, digits: digits.value(row.margin),
    "verdict": lambda row, _: row.verdict,
    "note": lambda row, _: row.note,
    "detectable": lambda row, digits: digits.value(row.detectable) if _lacks_power(row) else "",
}
_KINDS: dict[str, Kind] = {"group": "text", "note": "text", "verdict": "verdict"}
_HEADINGS = {"value interval": "95% interval", "change interval": "95% interval"}

VALUES = ("group", "n", "value", "value interval", "ideal")
CHANGES = ("group", "n", "before", "after", "change", "change interval", "verdict")
VERDICTS = (*CHANGES, "detectable", "note")
EVERYTHING = (
    *("group", "n", "before", "after", "value interval", "change", "change interval"),
    *("p", "adjusted p", "margin", "verdict", "detectable", "note"),
)


def metric_table(
    blocks: Iterable[Block],
    fields: Sequence[str],
    choose: Callable[[Block], Sequence[Row]],
    note: Callable[[Block], str],
) -> Table:
    """A section for each block, of the rows that `choose` picks from it."""
    columns = [Column(_HEADINGS.get(field, field), _KINDS.get(field, "number")) for field in fields]
    sections = []
    for block in blocks:
        if rows := [[_CELLS[field](row, block.precision) for field in fields] for row in choose(block)]:
            sections.append(Section(rows, block.title, note(block), block.meaning))
    return Table(columns, sections)


def findings_table(measures: Iterable[Sequence[Finding]]) -> Table:
    """Every finding about one model, with a section for the groups of each metric."""
    numbers = ("n", "value", "95% interval", "margin", "adjusted p")
    columns = [Column("group", "text"), *map(Column, numbers), Column("finding", "text"), Column("note", "text")]
    sections = []
    for measure in measures:
        first, values = measure[0], pd.Series([each.estimate.value for each in measure])
        digits = Precision.of_values(values, pd.Series([each.high - each.low for each in measure]))
        rows = [
            [
                *(each.estimate.group, plain(each.estimate.n), digits.measured(each.estimate.value)),
                *(digits.interval(each.low, each.high), digits.value(each.margin), p_value(each.p_adjusted)),
                *(", ".join(filter(None, (each.outcome, each.treated))), each.note or _extremes(each)),
            ]
            for each in measure
        ]
        name = title_of(first.evaluator, first.metric.name)
        sections.append(Section(rows, name, f"ideal {first.ideal:g}", first.metric.meaning))
    return Table(columns, sections)


def _extremes(found: Finding) -> str:
    if found.outcome != BIASED or not found.metric.unit_names:
        return ""
    names = found.estimate.units[(-found.side * found.estimate.pseudo).argsort(kind="stable")[:3]]
    return f"Most extreme for {listed(names.tolist())}, which were not tested one by one."


def frame_table(frame: pd.DataFrame) -> Table:
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
    columns = [Column(str(name), "number" if flag else "text") for name, flag in zip(frame, numeric, strict=True)]
    return Table(columns, [Section([[plain(cell) for cell in row] for row in frame.itertuples(index=False)])])
