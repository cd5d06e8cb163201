"""How numbers and labels are written, alike in sentences, tables, plots and the terminal."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd

LARGE = 1e5
MOST_DECIMALS = 6


@dataclass(frozen=True)
class Precision:
    """The decimals shared by all figures of one metric, so that its columns line up."""

    decimals: int

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Precision":
        """Three digits of the largest value, and up to two more where a typical interval is narrower than that."""
        sizes = _positive(pd.concat([rows["value"], rows["base"]]).abs())
        if sizes.empty:
            return cls(1)
        decimals = _decimals(min(sizes.max(), 99), digits=3)
        widths = _positive((rows["delta_high"] - rows["delta_low"]).fillna(rows["high"] - rows["low"]))
        if not widths.empty:
            decimals = min(max(decimals, _decimals(widths.median(), digits=2)), decimals + 2)
        return cls(min(decimals, MOST_DECIMALS))

    def value(self, number: float, sign: str = "") -> str:
        if pd.isna(number):
            return ""
        if number == 0:
            return f"{0:.{self.decimals}f}"
        return f"{number:{sign}.2e}" if abs(number) >= LARGE else f"{number:{sign}.{self.decimals}f}"

    def measured(self, number: float) -> str:
        """A figure that ought to be there. A broken model's NaN must not pass for an empty cell."""
        return self.value(number) or "NaN"

    def change(self, number: float) -> str:
        """Signed, also where it rounds to zero: the sign tells on which side of zero an interval ends."""
        return self.value(number, "+")

    def interval(self, low: float, high: float, sign: str = "") -> str:
        return "" if pd.isna(low) or pd.isna(high) else f"[{self.value(low, sign)}, {self.value(high, sign)}]"


def _positive(numbers: pd.Series) -> pd.Series:
    return numbers[(numbers > 0) & (numbers < math.inf)]


def _decimals(size: float, digits: int) -> int:
    return max(0, digits - 1 - math.floor(math.log10(size)))


def p_value(p: float) -> str:
    if pd.isna(p):
        return ""
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def plain(value: Any) -> str:
    """A value of which nothing is known: a method's fact, or a cell of its table."""
    if not pd.api.types.is_scalar(value):
        return ", ".join(map(plain, value)) if pd.api.types.is_list_like(value) else str(value)
    if pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, Real) and not isinstance(value, Integral):
        number = float(value)
        return f"{number:.0f}" if 1e3 <= abs(number) < 1e9 else f"{number:.4g}"
    return str(value)


def one_line(text: str) -> str:
    """Without control characters, which a terminal would obey and an SVG file may not hold."""
    return "".join(character if character.isprintable() else " " for character in text)


def shortened(text: str, longest: int) -> str:
    """For a plot. Keeps both ends, since long names often share a beginning. The tables give them whole."""
    half = (longest - 1) // 2
    return one_line(text if len(text) <= longest else f"{text[:half]}…{text[-half:]}")
