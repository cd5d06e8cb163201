"""The change in each group, stage by stage."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from evenhand.report.comparison.blocks import SweepBlock, sweep_blocks
from evenhand.report.comparison.seeds import Result, SweepRow
from evenhand.report.formats import Precision, shortened
from evenhand.report.plots import CHARACTER_WIDTH
from evenhand.report.rows import Slice
from evenhand.report.style import BAND, COLOURS, INK, WIDTH, canvas
from evenhand.stats.estimate import ALL

MOST_STAGES = 16
MOST_GROUPS = 14
ROW_HEIGHT = 0.3
COLUMN_WIDTH = 0.5
_SHADES = LinearSegmentedColormap.from_list("change", [COLOURS["better"], "white", COLOURS["worse"]]).with_extremes(
    bad=BAND
)


@dataclass(frozen=True)
class Heatmap:
    block: SweepBlock
    groups: list[str]

    caption: ClassVar[str] = (
        "Blue is for the better and orange for the worse. A star marks a verdict of better or worse at every seed, "
        "and a dagger a degraded stage. A colour without a star may be noise."
    )

    @property
    def title(self) -> str:
        variant, items = self.block.variant, " on held-out items" * (self.block.lead != ALL)
        distance = "" if variant.metric.ideal is None else f" in the distance from {variant.metric.ideal:g}"
        return f"{variant.title}{items}: change{distance}"

    @property
    def name(self) -> str:
        return f"heatmap {self.block.variant.title}"

    def rows(self) -> list[list[SweepRow]]:
        return [[each.rows[Slice(group, self.block.lead)] for group in self.groups] for each in self.block.results]

    def changes(self) -> np.ndarray:
        """The numbers that are drawn, with the shape (stages, groups)."""
        field = "delta" if self.block.variant.metric.ideal is None else "distance_change"
        return np.array([[getattr(row, field) for row in stage] for stage in self.rows()])

    def draw(self) -> Figure:
        stages = [textwrap.fill(shortened(each.condition.label, 70), 40) for each in self.block.results]
        groups = [shortened(group, 20) for group in self.groups]
        left = 0.3 + CHARACTER_WIDTH * max(len(line) for stage in stages for line in stage.splitlines())
        figure, axes = canvas(
            ROW_HEIGHT * len(stages),
            left=max(left, 0.9),
            right=0.15,
            top=0.3,
            bottom=0.3 + 0.7 * CHARACTER_WIDTH * max(map(len, groups)),
            width=max(WIDTH, max(left, 0.9) + 0.15 + COLUMN_WIDTH * len(groups)),
        )
        rows, changes, metric = self.rows(), self.changes(), self.block.variant.metric
        losses = np.ma.masked_invalid(metric.loss_sign * changes)
        largest = float(np.abs(losses.filled(0)).max())
        # A change well inside the margin stays pale, even where it is the largest.
        reach = max(largest, 0 if metric.relative else 2 * (metric.margin or 0)) or 1
        axes.pcolormesh(losses, cmap=_SHADES, vmin=-reach, vmax=reach, edgecolors="white", linewidth=1)
        decimals = 1 if reach >= 2 else 2 if reach >= 0.2 else 3
        for (y, x), change in np.ndenumerate(changes):
            text = Precision(decimals).change(round(change, decimals)) if abs(change) < 1e3 else f"{change:+.0e}"
            text += _mark(rows[y][x])
            colour = "white" if abs(change) > 0.7 * reach and np.isfinite(change) else INK
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=7.5, color=colour)
        axes.set_ylim(len(stages), 0)
        axes.set_xticks(np.arange(len(groups)) + 0.5, groups, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(np.arange(len(stages)) + 0.5, stages)
        axes.tick_params(length=0, labelcolor=INK, labelsize=8)
        axes.spines[:].set_visible(False)
        figure.text(0.985, 1 - 0.2 / figure.get_figheight(), shortened(self.title, 80), ha="right", size=8)
        return figure


def heatmaps(results: Sequence[Result]) -> list[Heatmap]:
    """A heatmap for each judged metric that has groups, cut into pieces that stay legible."""
    found = []
    for whole in sweep_blocks(results):
        changed = [each for each in whole.results if any(row.verdicts for row in each.rows.values())]
        block = SweepBlock(whole.variant, changed)
        groups = sorted(
            (each.group for each in block.slices if each.subset == block.lead), key=lambda name: name != ALL
        )
        if block.variant.metric.judged and len(set(groups) - {ALL}) > 1:
            found += [
                Heatmap(SweepBlock(block.variant, changed[y : y + MOST_STAGES]), groups[x : x + MOST_GROUPS])
                for y in range(0, len(changed), MOST_STAGES)
                for x in range(0, len(groups), MOST_GROUPS)
            ]
    return found


def _mark(figure: SweepRow) -> str:
    if "degraded" in figure.verdicts:
        return "†"
    return "*" if set(figure.verdicts) in ({"better"}, {"worse"}) else ""
