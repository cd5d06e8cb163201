"""What a dry run prints of each evaluator's units."""

from collections.abc import Iterator, Sequence

from evenhand.cli.terminal import aligned
from evenhand.stats.estimate import ALL, FEWEST_UNITS
from evenhand.stats.power import Goal, PlannedFigure
from evenhand.stats.proportions import POWER

UNLIKELY = 0.2  # a chance below this
HEADER = ("figure", "units", "assumed", "detects", "margin", "same", "gate")
LEGEND = (
    '"Detects" is the smallest change that a test finds four times in five. "Same" and "gate" say whether a figure\n'
    "that truly stays would get that verdict, or pass. They rest on the assumed spread, which is the standard\n"
    "deviation of one unit's change. A gentler change has a smaller spread, and needs fewer units."
)


def power_lines(figures: Sequence[PlannedFigure], held_out: Sequence[PlannedFigure], compared: bool) -> list[str]:
    """A table with a row for each figure, its held-out part and its smallest group. With no method, only the units."""
    apart = {each.metric: each for each in held_out}
    rows = [row for figure in figures for row in _rows(figure, apart.get(figure.metric))]
    return aligned([row if compared else row[:2] for row in (HEADER, *rows)]) if rows else ["No figure gets a verdict."]


def _parts(figure: PlannedFigure, held_out: PlannedFigure | None) -> list[tuple[str, int]]:
    """The sets of units that get a row, each with its label."""
    named = {group: n for group, n in figure.units.items() if group != ALL}
    ordered = sorted(named.items(), key=lambda each: each[1])
    smallest = [(f"smallest group, {group}", n) for group, n in ordered[: len(ordered) > 1]]
    if ALL in figure.units:
        return [("", figure.units[ALL]), *([("held out", held_out.units.get(ALL, 0))] if held_out else []), *smallest]
    if len(set(named.values())) > 1:
        return [(f"largest group, {ordered[-1][0]}", ordered[-1][1]), *smallest]
    return [("each group" if smallest else group, n) for group, n in ordered[:1]]


def _rows(figure: PlannedFigure, held_out: PlannedFigure | None) -> Iterator[tuple[str, ...]]:
    assumed = f"{figure.flips:.0%} flip" if figure.flips else _sized(figure, figure.spread) if figure.spread else "none"
    for number, (label, n) in enumerate(_parts(figure, held_out)):
        name = f"  {label}" if number else f"{figure.metric} ({label})" if label else figure.metric
        if number:
            yield name, f"{n:,}", "", _detects(figure, n), "", _outlook(figure, "same", n), ""
        else:
            cells = assumed, _detects(figure, n), f"{figure.margin:.3g}", _outlook(figure, "same", n), _gate(figure)
            yield name, f"{n:,}", *cells


def _sized(figure: PlannedFigure, value: float) -> str:
    return f"{float(f'{value:.2g}'):g}{' ' * (figure.scale != '%')}{figure.scale}".rstrip()


def _detects(figure: PlannedFigure, n: int) -> str:
    if n < FEWEST_UNITS:
        return "nothing"
    return _sized(figure, figure.detectable(n)) if figure.assumed else f"{figure.detectable(n):.2g} × spread"


def _gate(figure: PlannedFigure) -> str:
    if not figure.gated:
        return ""
    return _outlook(figure, "gate", min(figure.units.values()), figure.gate_chance())


def _outlook(figure: PlannedFigure, goal: Goal, n: int, chance: float | None = None) -> str:
    each = " a group" * (goal == "gate" and len(set(figure.units) - {ALL}) > 1)
    if n < FEWEST_UNITS:
        return f"never: needs {FEWEST_UNITS} or more{each}"
    if not figure.assumed:
        return f"up to a spread of {figure.largest_spread(goal, n):.2g}"
    chance = figure.chance(goal, n) if chance is None else chance
    if chance >= POWER:
        return "likely"
    word, needed = "unlikely" if chance < UNLIKELY else "possible", figure.needed(goal)
    return f"{word}: needs {needed:,}{each}" if needed > n else word
