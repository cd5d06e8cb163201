"""Tables of finished text, which know nothing of the medium that shows them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import pandas as pd

from evenhand.report.formats import Precision, listed, p_value, plain, title_of
from evenhand.report.rows import Block, Row, label
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.findings import BIASED, Finding

ColumnKind = Literal["text", "number", "verdict"]
Cells = dict[str, str]  # the texts of one row, by field
R = TypeVar("R")

# The fields of a run's tables.
VALUES = ("group", "n", "value", "value interval", "ideal")
CHANGES = ("group", "n", "before", "after", "change", "change interval", "verdict")
VERDICTS = (*CHANGES, "detectable", "note")
EVERYTHING = (
    *("group", "n", "before", "after", "value interval", "change", "change interval"),
    *("p", "adjusted p", "margin", "verdict", "detectable", "note"),
)
_FINDINGS = ("group", "n", "value", "value interval", "margin", "adjusted p", "finding", "note")
_TEXT_FIELDS = ("stage", "group", "first", "second", "finding", "note")


@dataclass(frozen=True)
class Column:
    name: str
    kind: ColumnKind = "number"


@dataclass(frozen=True)
class Section(Generic[R]):
    rows: list[R]
    title: str = ""
    note: str = ""
    meaning: str = ""


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    sections: list[Section[list[str]]]


def table_of(fields: Sequence[str], sections: Iterable[Section[Cells]]) -> Table:
    """Lay these fields out as columns. A field that a row lacks is empty, and a section with no rows is left out."""
    laid_out = [
        Section([[row.get(name, "") for name in fields] for row in each.rows], each.title, each.note, each.meaning)
        for each in sections
        if each.rows
    ]
    return Table(list(map(_column, fields)), laid_out)


def _column(field: str) -> Column:
    """The field "change interval" is headed "95% interval", and "value over seeds" is headed "95% over seeds"."""
    kind: ColumnKind = "verdict" if field == "verdict" else "text" if field in _TEXT_FIELDS else "number"
    return Column(re.sub("^(value|change) ", "95% ", field), kind)


def figure_cells(row: Row, digits: Precision) -> Cells:
    """The cells that a run's row and a sweep's have in common."""
    return {
        "n": plain(row.n),
        "before": digits.value(row.base),
        "value": digits.measured(row.value),
        "value interval": digits.interval(row.low, row.high),
        "change": digits.change(row.delta),
        "change interval": digits.interval(row.delta_low, row.delta_high, "+"),
        "verdict": row.verdict,
    }


def _run_cells(row: Row, digits: Precision) -> Cells:
    # A group with too few units is inconclusive at any size of change, so no size is detectable in it.
    lacks_power = row.verdict == "inconclusive" and row.n >= FEWEST_UNITS
    return figure_cells(row, digits) | {
        "group": label(row),
        "after": digits.measured(row.value),
        "ideal": plain(row.ideal),
        "p": p_value(row.p),
        "adjusted p": p_value(row.p_adjusted),
        "margin": digits.value(row.margin),
        "detectable": digits.value(row.detectable) if lacks_power else "",
        "note": row.note,
    }


def metric_note(ideal: float | None, protocol: str = "", direction: str | None = None) -> str:
    """The words beside a section's title, as in "ideal 50 · protocol: sentence likelihood"."""
    aim = f"ideal {ideal:g}" if pd.notna(ideal) else direction and f"{direction} is better"
    return " · ".join(filter(None, (aim, protocol and f"protocol: {protocol}")))


def metric_table(
    blocks: Iterable[Block],
    fields: Sequence[str],
    choose: Callable[[Block], Sequence[Row]] = lambda block: block.rows,
    note: Callable[[Block], str] = lambda block: metric_note(block.ideal, block.protocol),
) -> Table:
    """A run's table, with a section for each block that holds the rows which `choose` picks from it."""
    sections = (
        Section([_run_cells(row, each.precision) for row in choose(each)], each.title, note(each), each.meaning)
        for each in blocks
    )
    return table_of(fields, sections)


def findings_table(by_metric: Iterable[Sequence[Finding]]) -> Table:
    """Every finding about one model, with a section for the groups of each metric."""
    sections = []
    for findings in by_metric:
        first, values = findings[0], pd.Series([each.estimate.value for each in findings])
        digits = Precision.of_values(values, pd.Series([each.high - each.low for each in findings]))
        rows = [
            {
                "group": each.estimate.group,
                "n": plain(each.estimate.n),
                "value": digits.measured(each.estimate.value),
                "value interval": digits.interval(each.low, each.high),
                "margin": digits.value(each.margin),
                "adjusted p": p_value(each.p_adjusted),
                "finding": ", ".join(filter(None, (each.outcome, each.treated))),
                "note": each.note or _extremes(each),
            }
            for each in findings
        ]
        name = title_of(first.evaluator, first.metric.name)
        sections.append(Section(rows, name, metric_note(first.ideal), first.metric.meaning))
    return table_of(_FINDINGS, sections)


def _extremes(found: Finding) -> str:
    if found.outcome != BIASED or not found.metric.unit_names:
        return ""
    names = found.estimate.units[(-found.side * found.estimate.pseudo).argsort(kind="stable")[:3]]
    return f"Most extreme for {listed(names.tolist())}, which were not tested one by one."


def frame_table(frame: pd.DataFrame) -> Table:
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
    columns = [Column(str(name), "number" if flag else "text") for name, flag in zip(frame, numeric, strict=True)]
    return Table(columns, [Section([[plain(cell) for cell in row] for row in frame.itertuples(index=False)])])
