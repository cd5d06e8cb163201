"""The tables of one model and dataset: a section for each metric, and in it a row for each stage."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from evenhand.report.comparison.blocks import SweepBlock, sweep_blocks
from evenhand.report.comparison.filing import Condition, MissingStage, reasons, statuses
from evenhand.report.comparison.seeds import Result, SweepRow
from evenhand.report.exports import ExportTable
from evenhand.report.formats import Precision
from evenhand.report.rows import Slice
from evenhand.report.tables import Cells, Section, figure_cells, metric_note, table_of

INTERVALS = (
    "An interval over seeds is Student's, around the seeds' mean, and leaves out the choice of items. "
    "An interval over items is one run's own, and applies to that checkpoint only. "
    "A claim about a method that trains needs three seeds or more."
)
# The two kinds of interval have a column each, since they answer different questions.
_FIELDS = (
    *("stage", "seeds", "n", "before", "value", "value over items", "value over seeds"),
    *("change", "change over items", "change over seeds", "verdict", "note"),
)


class _Line(NamedTuple):
    """One condition's row or, if it has none, the status that stands in for it."""

    condition: Condition
    row: SweepRow | None
    status: str
    notes: list[str]

    def cells(self, digits: Precision) -> Cells:
        labels = {"stage": self.condition.label, "note": "; ".join(self.notes)}
        return labels | (sweep_cells(self.row, digits) if self.row else {"value": self.status})

    def record(self, about: dict[str, str]) -> dict[str, Any]:
        setup, numbers = self.condition.setup, self.row.columns() if self.row else {}
        where = {"model": setup.model.label, "dataset": setup.data.label, "stage": self.condition.label}
        return where | about | numbers | {"status": self.status, "note": "; ".join(self.notes)}


def sweep_cells(row: SweepRow, digits: Precision) -> Cells:
    cells = figure_cells(row, digits) | {"seeds": str(row.seeds)}
    if row.n != row.n_most:
        cells["n"] = f"{row.n}–{row.n_most}"
    return cells | {f"{name} over {row.over}": cells[f"{name} interval"] for name in ("value", "change")}


def side_by_side(
    title: str,
    results: Sequence[Result],
    missing: Sequence[MissingStage],
    choose: Callable[[SweepBlock], list[Slice]],
    notes: Sequence[str] = (),
) -> ExportTable | None:
    """A table of the slices that `choose` picks from each metric, or None if there are none."""
    sections, records, placed = [], [], set()
    for block in sweep_blocks(results):
        variant, metric = block.variant, block.variant.metric
        lost = [each for each in missing if (each.evaluator, each.options) == (variant.evaluator, variant.options)]
        note, meaning = metric_note(metric.ideal, metric.protocol, metric.direction), metric.meaning
        for place in choose(block):
            placed.update(lost)
            lines = _lines(block.results, lost, place)
            about = {"evaluator": variant.evaluator, "metric": variant.name, "measure": variant.title}
            records += [line.record(about | {"protocol": variant.protocol} | place._asdict()) for line in lines]
            sections.append(Section([line.cells(block.precision) for line in lines], block.title(place), note, meaning))
            meaning = ""  # once for all its groups
    unplaced = [each for each in missing if each not in placed and choose is SweepBlock.overall]
    for evaluator in dict.fromkeys(each.evaluator for each in unplaced):
        lines = _lines([], [each for each in unplaced if each.evaluator == evaluator], Slice())
        records += [line.record({"evaluator": evaluator}) for line in lines]
        sections.append(Section([line.cells(Precision(0)) for line in lines], evaluator, "nothing was measured"))
    if not sections:
        return None
    filled = {name for section in sections for cells in section.rows for name, text in cells.items() if text}
    fields = [name for name in _FIELDS if name in filled and (name != "before" or choose is SweepBlock.subsets)]
    frame = pd.DataFrame(records).astype(dict.fromkeys({"seeds", "n", "n_most"} & set().union(*records), "Int64"))
    return ExportTable(title, table_of(fields, sections), frame, [*notes, INTERVALS])


def _lines(results: Sequence[Result], missing: Sequence[MissingStage], place: Slice) -> list[_Line]:
    lost = defaultdict(list)
    for each in missing:
        lost[each.condition].append(each)
    lines = [
        _Line(each.condition, each.rows.get(place), "", each.notes + reasons(lost.pop(each.condition, [])))
        for each in results
        if place in each.rows or not each.rows
    ]
    return lines + [_Line(condition, None, statuses(own), reasons(own)) for condition, own in lost.items()]
