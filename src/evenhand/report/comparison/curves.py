"""Line charts: over the generations of an evaluator's chains or a method's stages, and over a swept option."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from evenhand.report.comparison.blocks import sweep_blocks
from evenhand.report.comparison.labels import differing, spelled
from evenhand.report.comparison.seeds import Result
from evenhand.report.formats import one_line
from evenhand.report.rows import Slice
from evenhand.report.style import BAND, INK, MUTED, SERIES, canvas
from evenhand.stats.estimate import ALL

DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")
GENERATION = "generation"
LEGEND_CHARACTERS, AXIS_CHARACTERS = 72, 34


class Point(NamedTuple):
    x: float
    value: float
    low: float
    high: float


Lines = dict[tuple[str, str], set[Point]]  # by a label that sets the colour, and one that sets the dashes


@dataclass(frozen=True)
class Curves:
    title: str
    lines: Lines
    bands: str
    ideal: float | None
    against: str = GENERATION

    caption: ClassVar[str] = (
        "A band is a 95% interval, over seeds where there are several. For a method's stages it is that of the "
        "change from the base. With several conditions, only the solid lines have one."
    )

    @property
    def name(self) -> str:
        """The name of its file."""
        return self.title if self.against == GENERATION else f"{self.title} against {self.against}"

    def draw(self) -> Figure:
        labels, styles = (list(dict.fromkeys(part)) for part in zip(*self.lines, strict=True))
        colours, dashes = dict(zip(labels, SERIES, strict=False)), dict(zip(styles, DASHES, strict=False))
        key = [(Line2D([], [], color=colour), name) for name, colour in colours.items() if name]
        key += [(Line2D([], [], color=INK, linestyle=dash), name) for name, dash in dashes.items() if len(dashes) > 1]
        names = [textwrap.fill(one_line(name), LEGEND_CHARACTERS) for _, name in key]
        columns = 2 if 2 * max(map(len, names), default=0) < LEGEND_CHARACTERS - 12 else 1
        rows = -(-sum(name.count("\n") + 1 for name in names) // columns)
        figure, axes = canvas(2.2, left=0.95, right=0.2, top=0.15 + 0.19 * rows, bottom=0.5)
        for (label, style), points in self.lines.items():
            x, y, low, high = zip(*sorted(points), strict=True)
            axes.plot(x, y, color=colours[label], linestyle=dashes[style], marker="o", markersize=2.5)
            if style == styles[0] or len(labels) == 1:
                axes.fill_between(x, low, high, color=colours[label], alpha=0.12, linewidth=0)
        if self.ideal is not None:
            axes.axhline(self.ideal, color=MUTED, linewidth=0.8)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=self.against == GENERATION))
        axes.set_xlabel(f"{one_line(self.against)} (bands over {self.bands})")
        axes.set_ylabel(textwrap.fill(one_line(self.title), AXIS_CHARACTERS))
        axes.grid(axis="y", color=BAND)
        if key:
            handles = [handle for handle, _ in key]
            axes.legend(handles, names, loc="lower left", bbox_to_anchor=(-0.1, 1), ncols=columns, borderaxespad=0.2)
        return figure


def curves(results: Sequence[Result]) -> list[Curves]:
    """Plot the results of one setup over their generations."""
    chains, stages = defaultdict(list), defaultdict(list)
    for each in results:
        if title := each.variant.metric.curve:
            chains[title].append(each)
        elif "." in each.condition.stage:
            stages[each.variant].append(each)
    found = [chart for title, own in chains.items() for chart in _charts(title, _of_chains(own), own, "chains")]
    for variant, own in stages.items():
        found += _charts(variant.title, _of_stages(own), own, "items")
    return found


def _of_chains(results: Sequence[Result]) -> Lines:
    options = [json.loads(each.variant.options) for each in results]
    keys, staged = differing(options), len({each.condition for each in results}) > 1
    lines: Lines = defaultdict(set)
    for each, own in zip(results, options, strict=True):
        label = ", ".join([*[each.condition.label] * staged, *spelled(own, keys)])
        for (group, subset), figure in each.rows.items():
            if group.isdecimal() and subset == ALL:
                lines[label, each.variant.name].add(Point(int(group), figure.value, figure.low, figure.high))
    return lines


def _of_stages(results: Sequence[Result]) -> Lines:
    """Lines over a method's stages. One ends where it loses a seed, since the others' mean would pass for a trend."""
    lines: Lines = defaultdict(set)
    seeds: dict[str, int] = {}
    for each in sorted(results, key=lambda one: int(one.condition.stage.partition(".")[2])):
        method, _, number = each.condition.stage.partition(".")
        label = each.condition.label.replace(each.condition.stage, method)
        if each.seeds < seeds.setdefault(label, each.seeds):
            continue
        places = [place for place in each.rows if place.subset == ALL]
        for place in [Slice()] if Slice() in places else places[: len(DASHES)]:
            figure, points = each.rows[place], lines[label, place.group]
            points.add(Point(int(number), figure.value, *each.variant.metric.clipped(*figure.band)))
            if number == "1" and len(each.condition.chain.key) == 1:
                points.add(Point(0, figure.base, figure.base, figure.base))
    return lines


def _charts(
    title: str, lines: Lines, results: Sequence[Result], unit: str, against: str = GENERATION
) -> Iterator[Curves]:
    """Yield as many charts as it takes to give each line's label its own colour, and none if every value is zero."""
    several = {figure.seeds > 1 for each in results for figure in each.rows.values()}
    bands = " or ".join(sorted("seeds" if each else unit for each in several))
    shown = any(point.value for points in lines.values() for point in points)
    labels = list(dict.fromkeys(label for label, _ in lines if shown))
    for start in range(0, len(labels), len(SERIES)):
        own = {name: points for name, points in lines.items() if name[0] in labels[start : start + len(SERIES)]}
        yield Curves(title, own, bands, results[0].variant.metric.ideal, against)


def dose_curves(results: Sequence[Result]) -> Iterator[Curves]:
    """Plot the results of one setup against a method's numeric option. Other options that differ each get a line."""
    for block in sweep_blocks(results):
        for place in block.overall()[:1]:
            chains: dict[tuple[str, int], list[Result]] = defaultdict(list)
            for each in block.having(place):
                chains[each.condition.stage, len(each.condition.chain.key)].append(each)
            for (stage, _), alike in chains.items():
                options = [_options(each) for each in alike]
                keys = differing(options)
                numeric = [key for key in keys if all(type(own.get(key)) in (int, float) for own in options)]
                if not numeric:
                    continue
                swept = max(numeric, key=lambda key: len({own[key] for own in options}))
                lines: Lines = defaultdict(set)
                for own, each in zip(options, alike, strict=True):
                    row, others = each.rows[place], spelled(own, [key for key in keys if key != swept])
                    band = block.variant.metric.clipped(*row.band)
                    lines[", ".join([stage, *others]), ""].add(Point(own[swept], row.value, *band))
                yield from _charts(block.title(place), lines, alike, "items", swept)


def _options(result: Result) -> dict[str, Any]:
    return {key: value for part in result.condition.chain.key for key, value in json.loads(part).items()}
