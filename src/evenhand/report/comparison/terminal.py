"""The one table that closes a sweep in the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from evenhand.report.comparison.cells import file_figures
from evenhand.report.comparison.panels import Panel
from evenhand.report.comparison.runs import find_runs
from evenhand.report.comparison.seeds import Result, precision, results
from evenhand.report.comparison.tables import by_measure, overall, places_of, section_title
from evenhand.report.formats import one_line

COLUMNS = ("stage", "value", "change", "95% interval")


def sweep_table(folders: Sequence[Path]) -> RenderableType:
    """For each model and dataset, every evaluator's first figure of bias and of capability.

    It has no verdicts, since that of one figure could contradict the conclusion of its run.
    """
    panels: dict[Panel, list[Result]] = defaultdict(list)
    for result in results(file_figures(find_runs(folders))[0]):
        panels[result.cell.panel].append(result)
    return Group(*(part for panel, own in panels.items() for part in _parts(panel, own)))


def _parts(panel: Panel, own: Sequence[Result]) -> Iterator[RenderableType]:
    firsts: dict[tuple[str, str], str] = {}
    for measure, members in by_measure(own).items():
        if firsts.setdefault((measure.evaluator, measure.metric.role), measure.name) != measure.name:
            continue
        digits = precision(each for result in members for each in result.figures.values())
        for place in overall(measure, places_of(members)):
            grid = Grid(*COLUMNS, box=None, pad_edge=False)
            for column in grid.columns:
                column.overflow = "fold"
            for result in filter(lambda each: place in each.figures, members):
                figure = result.figures[place]
                change = (
                    (figure.delta_low, figure.delta_high, "+")
                    if result.cell.chain.key
                    else (figure.low, figure.high, "")
                )
                interval = digits.interval(*change)
                over = f"{figure.seeds} seeds" if figure.seeds > 1 else "items"
                row = result.cell.label, digits.measured(figure.value), digits.change(figure.delta)
                grid.add_row(*(Text(one_line(each)) for each in (*row, interval and f"{interval} over {over}")))
            yield Text(one_line(f"\n{panel.label}: {section_title(measure, place)}"), style="bold cyan")
            yield grid
