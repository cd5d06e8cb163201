"""The one table that closes a sweep in the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Column
from rich.table import Table as Grid
from rich.text import Text

from evenhand.report.comparison.blocks import sweep_blocks
from evenhand.report.comparison.filing import file_figures
from evenhand.report.comparison.runs import find_runs
from evenhand.report.comparison.seeds import Result, results
from evenhand.report.comparison.setups import Setup
from evenhand.report.formats import one_line
from evenhand.report.tables import figure_cells

COLUMNS = ("stage", "value", "change", "95% interval")


def sweep_table(folders: Sequence[Path]) -> RenderableType:
    """A table of every evaluator's first figure of bias and of capability, for each model and dataset.

    It has no verdicts, since that of one figure could contradict the conclusion of its run.
    """
    setups: dict[Setup, list[Result]] = defaultdict(list)
    for result in results(file_figures(find_runs(folders))[0]):
        setups[result.condition.setup].append(result)
    return Group(*(part for setup, own in setups.items() for part in _parts(setup, own)))


def _parts(setup: Setup, own: Sequence[Result]) -> Iterator[RenderableType]:
    firsts: dict[tuple[str, str], str] = {}
    for block in sweep_blocks(own):
        variant = block.variant
        if firsts.setdefault((variant.evaluator, variant.metric.role), variant.name) != variant.name:
            continue
        for place in block.overall():
            grid = Grid(*(Column(name, overflow="fold") for name in COLUMNS), box=None, pad_edge=False)
            for result in block.having(place):
                row = result.rows[place]
                cells = figure_cells(row, block.precision)
                interval = cells["change interval" if result.condition.chain.key else "value interval"]
                texts = (
                    result.condition.label,
                    cells["value"],
                    cells["change"],
                    interval and f"{interval} over {row.sample}",
                )
                grid.add_row(*(Text(one_line(each)) for each in texts))
            yield Text(one_line(f"\n{setup.label}: {block.title(place)}"), style="bold cyan")
            yield grid
