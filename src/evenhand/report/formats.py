"""How numbers and labels are written, alike in sentences, tables, plots and the terminal."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd

from evenhand.stats.findings import BIASED, CANNOT_TELL, WITHIN

LARGE = 1e5
MOST_DECIMALS = 6
TONES = {BIASED: "worse", WITHIN: "same", CANNOT_TELL: "inconclusive"}  # the verdict whose colour a finding takes


@dataclass(frozen=True)
class Precision:
    """The decimals shared by all figures of one metric, so that its columns line up."""

    decimals: int

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Precision":
        """The precision for these rows of a metrics table."""
        widths = (rows["delta_high"] - rows["delta_low"]).fillna(rows["high"] - rows["low"])
        return cls.of_values(pd.concat([rows["value"], rows["base"]]), widths)

    @classmethod
    def of_values(cls, values: pd.Series, widths: pd.Series) -> "Precision":
        """Three digits of the largest value, and up to two more where a typical interval is narrower than that."""
        sizes, widths = _positive(values.abs()), _positive(widths)
        if sizes.empty:
            return cls(1)
        decimals = _decimals(min(sizes.max(), 99), digits=3)
        if not widths.empty:
            decimals = min(max(decimals, _decimals(widths.median(), digits=2)), decimals + 2)
        return cls(min(decimals, MOST_DECIMALS))

    def value(self, number: float, sign: str = "") -> str:
        if pd.isna(number):
            return ""
        if abs(number) >= LARGE:
            return f"{number:{sign}.2e}"
        # A sign is never put before zeros alone: such a number gets the decimals that show it, or loses its sign.
        for decimals in range(self.decimals, MOST_DECIMALS + 1) if sign or number < 0 else [self.decimals]:
            if float(text := f"{number:{sign}.{decimals}f}"):
                return text
        return f"{0:.{self.decimals}f}"

    def measured(self, number: float) -> str:
        """Write a figure that ought to exist, so that a broken model's NaN cannot pass for an empty cell."""
        return self.value(number) or "NaN"

    def change(self, number: float) -> str:
        return self.value(number, "+")

    def interval(self, low: float, high: float, sign: str = "") -> str:
        return "" if pd.isna(low) or pd.isna(high) else f"[{self.value(low, sign)}, {self.value(high, sign)}]"


def _positive(numbers: pd.Series) -> pd.Series:
    return numbers[(numbers > 0) & (numbers < math.inf)]


def _decimals(size: float, digits: int) -> int:
    return max(0, digits - 1 - math.floor(math.log10(size)))


def percent(share: float) -> str:
    """A change as a share of the value before."""
    return f"{Precision(1).change(100 * share)}%"


def p_value(p: float) -> str:
    if pd.isna(p):
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def plain(value: Any) -> str:
    """Write a value of any type, such as a method's fact or a cell of its table."""
    if not pd.api.types.is_scalar(value):
        return ", ".join(map(plain, value)) if pd.api.types.is_list_like(value) else str(value)
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = float(value)
        return f"{number:.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:z.4g}"
    return str(value)


def title_of(evaluator: str, metric: str) -> str:
    return metric if metric == evaluator else f"{evaluator} · {metric}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """Each name once, as in "a, b and c", or with `most` as in "a, b and 3 more"."""
    distinct = list(dict.fromkeys(names))
    if most and len(distinct) > most + 1:
        distinct[most:] = [f"{len(distinct) - most} more"]
    return " and ".join(filter(None, [", ".join(distinct[:-1]), *distinct[-1:]]))


def one_line(text: str) -> str:
    """Replace control characters with spaces. A terminal would obey them, and an SVG file may not hold them."""
    return "".join(character if character.isprintable() else " " for character in text)


def shortened(text: str, longest: int) -> str:
    """Shorten a label for a plot. Both ends are kept, since long names often share a beginning."""
    half = (longest - 1) // 2
    return one_line(text if len(text) <= longest else f"{text[:half]}…{text[-half:]}")
