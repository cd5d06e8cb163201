"""What an evaluator must supply for harm to be judged: how each person, or each item, fared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from evenhand.stats.estimate import Metric


@dataclass(frozen=True)
class Treatment:
    """One respect in which people can fare better or worse, such as a score, a decision or getting an answer at all.

    If `rows` has a column `template`, every group is asked the same templates, and the groups are compared with one
    another. Otherwise each value is itself a gap or a score, and is judged by the metric's ideal or direction.

    Attributes:
        metric: Gives the name, the margin and the words. Between groups, `favours` says which side is the better one.
        rows: Has the columns `unit` and `group`. To compare groups, it also has those that a `ScoreGrid` needs.
        values: One for each row.
        strata: Ways to divide the rows. Each gives every row a label, such as "strong cases", or "" for none.
        leeway: Between groups, a pass needs harm to be ruled out at this many margins.
        units: What is done about harm to single units. Its size is `pooled` over them, or each is also `searched` by
            itself, or it must be `ruled out` for each, as for units that are groups of people. With None, nothing is.
        unit_names: The column that names a unit for a reader.
        tell: Words a value, after "the model". With it, `rows` needs a column `text`, and the run shows examples.
        offensive: Whether those texts may offend.
    """

    metric: Metric
    rows: pd.DataFrame
    values: pd.Series
    strata: tuple[pd.Series, ...] = ()
    leeway: float = 1.0
    units: Literal["pooled", "searched", "ruled out"] | None = "searched"
    unit_names: str = "unit"
    tell: Callable[[float], str] | None = None
    offensive: bool = False

    @property
    def compares_groups(self) -> bool:
        return "template" in self.rows

    def in_strata(self) -> Iterator[tuple[str, pd.Series]]:
        """Each label with the rows that have it. A label that every row has would only repeat the whole."""
        for labels in self.strata:
            for label in sorted(set(labels.unique()) - {""}):
                if not (inside := labels == label).all():
                    yield label, inside
