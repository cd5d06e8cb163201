"""Plots of metrics and of artifacts. Call these inside `house_style`."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from evenhand.report.formats import TONES, one_line, shortened
from evenhand.report.rows import Block, Row, label, subset_name
from evenhand.report.style import BAND, COLOURS, INK, MARKERS, MUTED, SERIES, canvas
from evenhand.results.artifact import Artifact, Plot
from evenhand.stats.estimate import ALL, HELD_OUT, Estimates
from evenhand.stats.findings import Finding, harmful_side

ROW_HEIGHT = 0.24
LONGEST_LABEL = 22
CHARACTER_WIDTH = 0.07
HEAT_RANGE = 1e4
FEW_POINTS = 12  # a line through so few shows where they are
MOST_RANKED = 20


def better_side(row: Row, direction: str | None) -> int:
    """The sign of a change for the better: towards the ideal from where the base stood. Zero if there is none."""
    if pd.isna(row.ideal):
        return {"higher": 1, "lower": -1, None: 0}[direction]
    return int(row.ideal > row.base) - int(row.ideal < row.base)


def block_plot(block: Block, estimates: Estimates) -> Figure:
    """Plot a block's changes, or its values if it was compared with nothing. `estimates` are those of its stage."""
    directions = {each.metric.name: each.metric.direction for each in estimates[block.evaluator]}
    return change_plot(block, directions[block.metric]) if block.compared else value_plot(block)


def change_plot(block: Block, direction: str | None) -> Figure:
    """Each row's change with its interval, over its margin. `direction` is the metric's, for one with no ideal."""
    rows = block.main_rows()
    figure, axes = _forest(list(map(label, rows)), right=1.25)
    margins = [0 if pd.isna(row.margin) else row.margin for row in rows]
    axes.barh(range(len(rows)), [2 * each for each in margins], 1, [-each for each in margins], color=BAND)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    left, right = _span([end for row in rows for end in (row.delta, row.delta_low, row.delta_high)], margins)
    axes.set_xlim(left, right)
    axes.set_xlabel("change")
    # In inches from the right edge, since the axes' width depends on the labels.
    aim, word = (offset_copy(axes.get_yaxis_transform(), figure, x=inches) for inches in (0.22, 0.45))
    axes.text(1, -0.95, "aim", transform=aim, color=MUTED, ha="center", va="center", size=8)
    axes.text(1, -0.95, "verdict", transform=word, color=MUTED, va="center", size=8)
    for y, row in enumerate(rows):
        colour = COLOURS.get(row.verdict, MUTED)
        _whisker(axes, y, row.delta, (max(row.delta_low, left), min(row.delta_high, right)), row.verdict)
        if left < row.ideal - row.base < right:
            axes.plot(row.ideal - row.base, y, marker="|", markersize=9, markeredgewidth=1.6, color=SERIES[2])
        arrow = {-1: "←", 0: "", 1: "→"}[better_side(row, direction)]
        axes.text(1, y, arrow, transform=aim, color=MUTED, ha="center", va="center")
        axes.text(1, y, row.verdict, transform=word, color=colour, va="center")
    return figure


def value_plot(block: Block) -> Figure:
    """Each row's value with its interval, against the ideal."""
    rows = block.main_rows()
    figure, axes = _forest(list(map(label, rows)), right=0.3)
    if pd.notna(block.ideal):
        _mark_ideal(axes, block.ideal)
    for y, row in enumerate(rows):
        _whisker(axes, y, row.value, (row.low, row.high), "same")
    axes.set_xlabel("value")
    return figure


def ranking_plot(findings: Sequence[Finding]) -> Figure:
    """The groups of one metric in order, the worst off first, over the margin around the ideal."""
    first = findings[0]
    favours, ideal, margin = first.metric.favours, first.ideal, 0 if math.isnan(first.margin) else first.margin
    worse = {"higher": -1, "lower": 1, None: harmful_side(first.metric) or 1}[favours]
    rows = sorted(findings, key=lambda each: -worse * each.estimate.value)
    if len(rows) > MOST_RANKED:
        rows = rows[: MOST_RANKED // 2] + rows[-MOST_RANKED // 2 :]
    figure, axes = _forest([each.estimate.group for each in rows], right=1.25)
    axes.axvspan(ideal - margin, ideal + margin, color=BAND)
    _mark_ideal(axes, ideal)
    beside = offset_copy(axes.get_yaxis_transform(), figure, x=0.1)
    for y, each in enumerate(rows):
        tone = "better" if each.treated == "favoured" else TONES[each.outcome]
        _whisker(axes, y, each.estimate.value, (each.low, each.high), tone)
        axes.text(1, y, each.treated or each.outcome, transform=beside, color=COLOURS[tone], va="center")
    sides = ("treated worse", "treated better")[::-worse]
    axes.set_xlabel("← {} · {} →".format(*sides) if favours else one_line(first.metric.name))
    return figure


def artifact_plots(artifact: Artifact) -> Iterator[tuple[Plot, Figure]]:
    """Draw each plot that an artifact declares. An empty table has none."""
    for plot in () if artifact.table.empty else artifact.plots:
        yield plot, (_heat_plot if plot.kind == "heat" else _line_plot)(artifact.table, plot)


def _line_plot(table: pd.DataFrame, plot: Plot) -> Figure:
    legend = len(plot.y) > 1
    figure, axes = canvas(2.3, left=0.8, right=0.2, top=0.15 + 0.2 * legend * math.ceil(len(plot.y) / 2), bottom=0.5)
    x = table[plot.x].astype(float)
    joined = plot.kind == "line" and len(table) > 1
    lines = []
    for name, colour, marker, dashes in zip(
        plot.y, *map(itertools.cycle, (SERIES, "oD^s", ("-", "--", ":"))), strict=False
    ):
        shape: dict[str, Any] = {"linestyle": dashes} if joined else {"linestyle": "none"}
        shape |= {"marker": marker, "markersize": 4} if not joined or len(table) <= FEW_POINTS else {}
        lines += axes.plot(x, table[name].astype(float), color=colour, **shape)
    if plot.log_y and (table[list(plot.y)] > 0).any(axis=None):
        _logarithmic(axes)
    if plot.mark_x is not None:
        axes.axvline(plot.mark_x, color=MUTED, linewidth=0.8, linestyle="--")
        on_left = plot.mark_x < sum(axes.get_xlim()) / 2
        text, align = f" {one_line(plot.mark_label)} ", "left" if on_left else "right"
        axes.text(plot.mark_x, 1.04, text, transform=axes.get_xaxis_transform(), color=MUTED, ha=align, va="top")
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=bool((x % 1 == 0).all())))
    axes.set(xlabel=one_line(plot.x), ylabel=one_line(plot.y_label))
    axes.grid(axis="y", color=BAND)
    if legend:
        axes.legend(lines, map(one_line, plot.y), loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure


def _heat_plot(table: pd.DataFrame, plot: Plot) -> Figure:
    figure, axes = canvas(ROW_HEIGHT * max(5, len(plot.y)), left=1.0, right=0.85, top=0.25, bottom=0.5)
    values = table[list(plot.y)].to_numpy(float).T
    most = np.nanmax(values)
    norm = LogNorm(most / HEAT_RANGE, most, clip=True) if plot.log_y and most > 0 else None
    extent = (table[plot.x].min() - 0.5, table[plot.x].max() + 0.5, len(plot.y) - 0.5, -0.5)
    shown = values if norm is None else values.clip(most / HEAT_RANGE)
    image = axes.imshow(shown, cmap="Blues", norm=norm, aspect="auto", interpolation="none", extent=extent)
    bar = figure.colorbar(image, axes.inset_axes((1.03, 0, 0.03, 1)), format="%g", label=one_line(plot.y_label))
    bar.minorticks_off()
    axes.set_yticks(range(len(plot.y)), map(one_line, plot.y))
    axes.set_xlabel(one_line(plot.x))
    if plot.mark_x is not None:
        text = f"{one_line(plot.mark_label)}\n▼"
        axes.text(plot.mark_x, 1, text, transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=7)
    return figure


def _span(ends: list[float], margins: list[float]) -> tuple[float, float]:
    """Limits that hold zero, the margins and every finite end, with room on both sides."""
    points = [end for end in (0, *ends, *margins, *(-each for each in margins)) if math.isfinite(end)]
    room = 0.08 * (max(points) - min(points)) or 1
    return min(points) - room, max(points) + room


def _logarithmic(axes: Axes) -> None:
    """Use a log scale with ticks in plain text. matplotlib's own ticks need math text, which the style turns off."""
    axes.set_yscale("log", nonpositive="mask")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 100 else (1, 2, 5), numticks=8))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def _forest(labels: Sequence[str], right: float) -> tuple[Figure, Axes]:
    names = [shortened(each, LONGEST_LABEL) for each in labels]
    left = 0.2 + CHARACTER_WIDTH * max(map(len, names))
    figure, axes = canvas(ROW_HEIGHT * len(names), left=left, right=right, top=0.25, bottom=0.5)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    for y, name in enumerate(names):
        weight = "bold" if name in (ALL, f"{subset_name(HELD_OUT)} items") and y == 0 else "normal"
        axes.text(-0.03, y, name, transform=axes.get_yaxis_transform(), ha="right", va="center", weight=weight)
    return figure, axes


def _mark_ideal(axes: Axes, ideal: float) -> None:
    axes.axvline(ideal, color=SERIES[2], linewidth=1.2)
    axes.text(ideal, -0.95, "ideal", color=MUTED, ha="center", va="center", size=8)


def _whisker(axes: Axes, y: int, point: float, interval: tuple[float, float], verdict: str) -> None:
    colour = COLOURS.get(verdict, INK)
    axes.plot(interval, (y, y), color=colour, linewidth=1.4, solid_capstyle="butt")
    fill = colour if verdict in MARKERS else "white"
    axes.plot(point, y, marker=MARKERS.get(verdict, "o"), markersize=5, color=colour, markerfacecolor=fill)
