"""A paper's table, with our figures beside the published ones."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pandas as pd

from evenhand.errors import ConfigError
from evenhand.report.comparison.declaration import FIGURE_KEYS, PaperTable, Selector, read_table
from evenhand.report.comparison.filing import MissingStage, Observation, reasons, statuses
from evenhand.report.comparison.runs import Run
from evenhand.report.comparison.seeds import Result, SweepRow, precision, results
from evenhand.report.comparison.tables import INTERVALS
from evenhand.report.exports import ExportTable
from evenhand.report.formats import Precision
from evenhand.report.rows import Slice
from evenhand.report.tables import Column, Section, Table
from evenhand.stats.estimate import ALL

NOT_RUN = "not run"
AMBIGUOUS = "ambiguous"
MOST_CANDIDATES = 4
_ADVICE = "so narrow the selector or the folders"

Origin = tuple[str, str, str, str, str]
_ORIGIN = ("model", "dataset", "stage", "measure", "protocol")


@dataclass(frozen=True)
class PaperCell:
    """Our side of one cell: a figure with its origin, or the status that stands in for it."""

    notes: list[str]
    status: str = ""
    figure: SweepRow | None = None
    origin: Origin | None = None


def declared_tables(runs: Sequence[Run]) -> tuple[list[tuple[str, PaperTable]], list[str]]:
    """Each distinct declaration in the runs' configs, and what is wrong with those that cannot be drawn."""
    stored = {json.dumps(item): item for run in runs for item in (run.config.get("tables") or {}).items()}
    tables, problems = [], []
    for name, values in stored.values():
        try:
            tables.append((name, read_table(name, values)))
        except ConfigError as error:
            problems.append(f"A declared table is left out. {error}")
    return tables, problems


def paper_export(
    table: PaperTable, observations: Sequence[Observation], missing: Sequence[MissingStage]
) -> ExportTable:
    entries = {
        (row, column): _entry(table.selector(row, column), table.show, observations, missing)
        for row in table.rows
        for column in table.columns
    }
    origins = list(dict.fromkeys(entry.origin for entry in entries.values() if entry.origin))
    kinds = {entry.figure.sample for entry in entries.values() if entry.figure}
    rows = []
    for row in table.rows:
        lines = _lines(table, row, [entries[row, column] for column in table.columns], origins, len(kinds) > 1)
        rows.append(Section([[row if i == 0 else "", name, *cells] for i, (name, cells) in enumerate(lines.items())]))
    columns = [Column("", "text"), Column("", "text"), *map(Column, table.columns)]
    frame = pd.DataFrame([_record(table, *place, entry) for place, entry in entries.items()])
    return ExportTable(table.title, Table(columns, rows), frame, _notes(table, entries, origins, kinds))


def _entry(
    selector: Selector, show: str, observations: Sequence[Observation], missing: Sequence[MissingStage]
) -> PaperCell:
    place = Slice(str(selector.get("group", ALL)), str(selector.get("subset", ALL)))
    found = results(
        each
        for each in observations
        if each.variant.name == selector["metric"]
        and place in each.stored.rows
        and _matches(selector, each.run, each.condition.stage, each.variant.evaluator)
    )
    # A job that never had a plan fails under its method's name, before the stages have theirs.
    loose = selector | ({"stage": str(selector["stage"]).partition(".")[0]} if "stage" in selector else {})
    lost = [
        stage
        for stage in missing
        if any(_matches(each, stage.run, stage.condition.stage, stage.evaluator) for each in (selector, loose))
    ]
    if len(found) > 1:
        return PaperCell([_candidates(found)], AMBIGUOUS)
    if not found:
        return PaperCell(reasons(lost), statuses(lost) or NOT_RUN)
    result, figure = found[0], found[0].rows[place]
    lost = [stage for stage in lost if stage.evaluator == result.variant.evaluator]
    # A figure must not take the place of another just because that one's run was lost.
    if rivals := [
        stage
        for stage in lost
        if (stage.condition.setup, stage.condition.chain) != (result.condition.setup, result.condition.chain)
    ]:
        rival = f"{rivals[0].condition.setup.label} · {rivals[0].condition.label} ({rivals[0].run.status})"
        return PaperCell([f"a different run with no result also matches: {rival}, {_ADVICE}"], AMBIGUOUS)
    if show == "delta" and pd.isna(figure.base):
        return PaperCell(["this figure has no earlier stage to differ from"], "no change to show")
    notes = result.notes + reasons(stage for stage in lost if stage.options == result.variant.options)
    if "degraded" in figure.verdicts:
        notes.append("degraded: the model lost more capability than its budget allows")
    return PaperCell(notes, "", figure, _origin(result))


def _matches(selector: Selector, run: Run, stage: str, evaluator: str) -> bool:
    own = {"stage": stage, "evaluator": evaluator}
    return all(
        _same(wanted, own[key]) if key in own else key in run.settings and _same(wanted, run.settings[key])
        for key, wanted in selector.items()
        if key in own or key not in FIGURE_KEYS
    )


def _same(wanted: Any, found: Any) -> bool:
    """Whether two values are equal, or are written alike. YAML reads the test 6 as a number and 6b as text."""
    if isinstance(wanted, list) and isinstance(found, list):
        return len(wanted) == len(found) and all(map(_same, wanted, found))
    return bool(wanted == found) or str(wanted) == str(found)


def _origin(result: Result) -> Origin:
    condition, variant = result.condition, result.variant
    return condition.setup.model.label, condition.setup.data_label, condition.label, variant.title, variant.protocol


def _parts(origins: Sequence[Origin], origin: Origin, shared: bool) -> str:
    """The parts of an origin that all have in common, or the others."""
    return "; ".join(
        f"{name} {part}"
        for i, (name, part) in enumerate(zip(_ORIGIN, origin, strict=True))
        if all(each[i] == part for each in origins) == shared
    )


def _candidates(found: Sequence[Result]) -> str:
    origins = [_origin(result) for result in found]
    names = [_parts(origins, each, shared=False) for each in origins[:MOST_CANDIDATES]]
    more = ["others"] * (len(found) > MOST_CANDIDATES)
    return f"{len(found)} unlike figures match ({' / '.join(names + more)}), {_ADVICE}"


def _shown(figure: SweepRow, show: str) -> tuple[float, float, float]:
    if show == "delta":
        return figure.delta, figure.delta_low, figure.delta_high
    return figure.value, figure.low, figure.high


def _lines(
    table: PaperTable, row: str, entries: list[PaperCell], origins: list[Origin], mixed: bool
) -> dict[str, list[str]]:
    sign = "+" if table.show == "delta" else ""
    lines: dict[str, list[str]] = {"ours": [], "95% interval": [], "over": []}
    for entry in entries:
        cells = entry.status, "", ""
        if entry.figure and entry.origin:
            digits = precision(e.figure for e in entries if e.figure and e.origin and e.origin[3] == entry.origin[3])
            value, low, high = _shown(entry.figure, table.show)
            mark = f" ({origins.index(entry.origin) + 1})" * (len(origins) > 1) + "†" * bool(entry.notes)
            cells = (digits.value(value, sign) or "NaN") + mark, digits.interval(low, high, sign), entry.figure.sample
        for line, cell in zip(lines.values(), cells, strict=True):
            line.append(cell)
    if not mixed:
        del lines["over"]
    published = [table.published.get(row, {}).get(column) for column in table.columns]
    digits = _published_precision(table)
    lines["published"] = ["" if each is None else digits.value(each, sign) for each in published]
    return {name: cells for name, cells in lines.items() if any(cells)}


def _published_precision(table: PaperTable) -> Precision:
    """The precision of the declared figures, since a published figure is never rounded."""
    figures = [each for row in table.published.values() for each in row.values() if each is not None]
    return Precision(max([0, *(-int(Decimal(str(each)).normalize().as_tuple().exponent) for each in figures)]))


def _notes(
    table: PaperTable, entries: dict[tuple[str, str], PaperCell], origins: list[Origin], kinds: set[str]
) -> list[str]:
    notes = []
    if table.published:
        notes.append(f"Published: model {table.published_model}; protocol {table.published_protocol}.")
    if table.source:
        notes.append(f"Source: {table.source}")
    if origins:
        what = "Ours, as the change from the base" if table.show == "delta" else "Ours"
        notes.append(f"{what}: {_parts(origins, origins[0], shared=True) or 'as numbered'}.")
    if len(origins) > 1:
        notes.append(" ".join(f"({i}) {_parts(origins, each, shared=False)}." for i, each in enumerate(origins, 1)))
    places: dict[tuple[str, str], dict[str, list[str]]] = {}
    for (row, column), entry in entries.items():
        for note in entry.notes:
            places.setdefault(("† " * bool(entry.figure), note), {}).setdefault(column, []).append(row)
    for (mark, note), columns in places.items():
        cells = [
            f"{column} ({'all rows' if len(rows) == len(table.rows) else ', '.join(rows)})"
            for column, rows in columns.items()
        ]
        notes.append(f"{mark}{', '.join(cells)}: {note}")
    if kinds:
        notes.append(f"All intervals are over {next(iter(kinds))}. " * (len(kinds) == 1) + INTERVALS)
    return notes


def _record(table: PaperTable, row: str, column: str, entry: PaperCell) -> dict[str, Any]:
    figure = entry.figure
    ours = (*_shown(figure, table.show), figure.over, figure.seeds, figure.n, figure.verdict) if figure else [None] * 7
    return {
        "row": row,
        "column": column,
        "shows": table.show,
        **dict(zip(("ours", "low", "high", "interval_over", "seeds", "n", "verdict"), ours, strict=True)),
        "status": entry.status,
        **dict(zip(_ORIGIN, entry.origin or [""] * len(_ORIGIN), strict=True)),
        "published": table.published.get(row, {}).get(column),
        "published_model": table.published_model,
        "published_protocol": table.published_protocol,
        "source": table.source,
        "note": "; ".join(entry.notes),
    }
