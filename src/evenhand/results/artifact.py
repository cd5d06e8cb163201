"""What a method shows of its work. The report draws these without knowing any method."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

EXAMPLES = "clearest_items"  # the name of the artifact from which a conclusion takes its example
TRAINED_TYPES = "Bias types trained on"  # the label of a fact that lists them, with ", " between


@dataclass(frozen=True)
class Plot:
    """How to draw an artifact's table. `x` and `y` name numeric columns."""

    x: str
    y: tuple[str, ...]
    y_label: str
    kind: Literal["line", "points", "heat"] = "line"  # heat: a band for each y, with its values as colours
    log_y: bool = False
    mark_x: float | None = None
    mark_label: str = ""


@dataclass(frozen=True)
class Artifact:
    """A table under `artifacts/STAGE/`. A `sensitive` one quotes the data, so reports fold it and loggers omit it."""

    name: str
    title: str
    table: pd.DataFrame
    caption: str = ""
    sensitive: bool = False
    plots: tuple[Plot, ...] = ()

    def describe(self) -> dict[str, Any]:
        """All but the table, as JSON values."""
        return {**{k: v for k, v in vars(self).items() if k != "table"}, "plots": [vars(p) for p in self.plots]}

    @classmethod
    def restore(cls, description: dict[str, Any], table: pd.DataFrame) -> "Artifact":
        plots = tuple(Plot(**{**plot, "y": tuple(plot["y"])}) for plot in description["plots"])
        return cls(**{**description, "table": table, "plots": plots})


def loss_curve(title: str, losses: pd.DataFrame, caption: str = "", name: str = "loss") -> Artifact:
    return Artifact(name, title, losses, caption, plots=(Plot("step", ("loss",), "loss (nats)"),))
