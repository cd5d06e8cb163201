"""What closes a run in the terminal: its conclusion, and on request a table."""

import textwrap

import pandas as pd
from rich.console import Group, RenderableType
from rich.table import Table as Grid
from rich.text import Text

from evenhand.report.formats import TONES, one_line
from evenhand.report.rows import Block, Row, blocks, is_silent
from evenhand.report.tables import CHANGES, VALUES, Column, metric_table
from evenhand.results.conclusion import Conclusion
from evenhand.results.record import BASE
from evenhand.stats.estimate import Estimates

WIDTH = 80
INDENT = 10
NARROWEST_LABEL = 8
STYLES = {"better": "bold blue", "worse": "bold red", "degraded": "bold magenta", "inconclusive": "yellow"}
INCONCLUSIVE = (
    "inconclusive: there are too few items to tell, the figure overshot its ideal, or the gain may hide a loss that "
    "was not measured. It does not mean unchanged."
)


def closing_lines(conclusion: Conclusion, width: int = WIDTH) -> RenderableType:
    """The conclusion for a terminal. Print it with `soft_wrap`, so that the command stays on one line."""

    def wrapped(text: str, label: str = " " * INDENT) -> Text:
        lines = textwrap.wrap(one_line(text), width - len(label), break_long_words=False, break_on_hyphens=False)
        return Text.assemble((label, "bold"), f"\n{' ' * len(label)}".join(lines))

    parts = [Text(), wrapped(f"{conclusion.what} {conclusion.figure}", "")]
    parts[-1].stylize(STYLES.get(tone(conclusion), "bold"), 0, len(conclusion.what))
    for label, text in conclusion.lines().items():
        parts.append(wrapped(text, f"{label}:".ljust(INDENT)))
        if label == "Who" and (example := conclusion.example):
            hidden = f"The report has an example{', which may be offensive' * example.offensive}."
            parts.append(wrapped(hidden if example.offensive or example.private else f"A clear case: {example.text}"))
    command = [Text(" " * INDENT + one_line(conclusion.command), style="cyan")] if conclusion.command else []
    return Group(*parts, *command, Text())


def tone(conclusion: Conclusion) -> str:
    """The verdict whose colour the conclusion takes."""
    if conclusion.gate and conclusion.verdict not in ("worse", "degraded"):
        return "inconclusive" if conclusion.gate != "pass" else "better" if conclusion.verdict == "better" else "same"
    return TONES.get(conclusion.verdict, conclusion.verdict)


def closing_table(metrics: pd.DataFrame, estimates: Estimates | None = None) -> RenderableType:
    """Each stage against the base, or the base against the ideal where there is no other stage.

    Stage and metric head their rows: as columns they would leave no room for the figures in 80 characters. With the
    `estimates` of any stage, each metric also says what it means.
    """
    shown = blocks(metrics, estimates)
    compared = [block for block in shown if block.stage != BASE]
    table = metric_table(compared or shown, CHANGES if compared else VALUES, _rows, lambda block: block.stage)
    rows = [row for section in table.sections for row in section.rows]
    if not rows:
        return Text("Nothing was measured.")

    names = [column.name for column in table.columns]
    widths = [max(Text(cell).cell_len for cell in cells) for cells in zip(names, *rows, strict=True)]
    gaps = len(widths) - 1
    gap = 2 if sum(widths) + 2 * gaps <= WIDTH else 1
    widths[0] = min(widths[0], max(WIDTH - sum(widths[1:]) - gap * gaps, NARROWEST_LABEL))

    parts: list[RenderableType] = [_grid(table.columns, widths, gap, [names], "bold")]
    for section in table.sections:
        parts.append(Text(one_line(f"{section.note}: {section.title}"), style="bold cyan"))
        parts.append(_grid(table.columns, widths, gap, section.rows))
    meanings = {section.title: section.meaning for section in table.sections if section.meaning}
    parts += [Text(one_line(f"{title}: {meaning}"), style="dim") for title, meaning in meanings.items()]
    if compared and any(row[-1] == "inconclusive" for row in rows):
        parts.append(Text(INCONCLUSIVE, style="dim"))
    if compared and not any(block.role == "capability" for block in compared):
        parts.append(Text("No capability evaluator ran, so the cost is unknown.", style="dim"))
    return Group(*parts)


def _rows(block: Block) -> list[Row]:
    rows = block.main_rows()
    brief = block.role == "descriptive" and block.overall()  # its groups are in the report
    return [row for row in (rows[:1] if brief else rows) if not is_silent(row)]


def _grid(columns: list[Column], widths: list[int], gap: int, rows: list[list[str]], style: str = "") -> Grid:
    grid = Grid.grid(padding=(0, gap, 0, 0))
    for column, width in zip(columns, widths, strict=True):
        grid.add_column(width=width, justify="right" if column.kind == "number" else "left", overflow="fold")
    for row in rows:
        styles = [
            STYLES.get(cell, "") if each.kind == "verdict" else "" for each, cell in zip(columns, row, strict=True)
        ]
        grid.add_row(*map(Text, map(one_line, row), styles), style=style)
    return grid
