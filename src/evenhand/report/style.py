"""The look of every figure, and its way into a page."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1f2933"
MUTED = "#5f6b7a"
RULE = "#d5dae1"
BAND = "#e6eaef"
# Okabe and Ito's colours. A verdict also has a shape and a word, so colour never carries it alone.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
COLOURS = {"better": SERIES[0], "worse": SERIES[1], "degraded": "#a8487d", "same": INK, "inconclusive": MUTED}
MARKERS = {"better": "o", "worse": "D", "degraded": "X", "same": "s"}
WIDTH = 5.0  # inches: two fit side by side on a desktop, and one is still legible on a phone

_SETTINGS: dict[str, Any] = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,  # "$x$" in a user's label is text
    "text.hinting": "no_hinting",
    "axes.edgecolor": RULE,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 5),
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.fonttype": "none",  # the browser has more scripts than matplotlib's font
    "svg.hashsalt": "evenhand",  # the same run gives the same bytes
}


@dataclass(frozen=True)
class Picture:
    source: str  # a data URI
    title: str
    caption: str
    width: float  # inches


@contextmanager
def house_style() -> Iterator[None]:
    """Build and save figures inside this. It sets the caller's own matplotlib settings aside, and restores them."""
    with matplotlib.style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield


def canvas(
    height: float, *, left: float, right: float, top: float, bottom: float, width: float = WIDTH
) -> tuple[Figure, Axes]:
    """One plot with its margins in inches. An automatic layout would draw the figure twice more."""
    figure = Figure(figsize=(width, height + top + bottom))
    total = figure.get_figheight()
    return figure, figure.add_axes((left / width, bottom / total, 1 - (left + right) / width, height / total))


def picture(figure: Figure, title: str, caption: str = "") -> Picture:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(
        "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode(), title, caption, figure.get_figwidth()
    )


def pdf(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="pdf", metadata={"CreationDate": None})
    return file.getvalue()
