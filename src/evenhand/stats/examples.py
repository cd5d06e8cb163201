"""Real items that show a finding, a harm or a gain. They are the clearest cases, and prove nothing by themselves."""

from collections.abc import Callable, Iterator
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd

from evenhand.stats.estimators import by_group
from evenhand.stats.groups import divisions, label
from evenhand.stats.treatment import Treatment

LONGEST = 400  # characters of an item


def examples(before: Treatment | None, after: Treatment) -> Iterator[dict[str, object]]:
    """For each group, an item that shows the base's bias or, against a stage `before`, one each of harm and gain."""
    if after.tell is None or after.rows.empty or after.metric.void:
        return
    earlier = {} if before is None else dict(_gaps(before))
    for group, gap in _gaps(after):
        if gap.empty:
            continue
        if before is None:
            chosen = {"bias": (gap * (np.sign(gap.mean()) or 1)).idxmax()}
        else:
            growth = (_badness(after, gap) - _badness(after, earlier[group])).reindex(gap.index).fillna(0)
            chosen = {"harm": growth.idxmax(), "gain": growth.idxmin()}
        for kind, row in chosen.items():
            text = f"Given {shorten(after.rows.at[row, 'text'], LONGEST, placeholder=' …')}, the model"
            text += _told(after, after.tell, row, gap)
            if before is not None:
                text += f" The base model{_told(before, after.tell, row, earlier[group])}"
            yield {
                "metric": after.metric.name,
                "group": group,
                "kind": kind,
                "text": text,
                "offensive": after.offensive,
            }


def _told(treatment: Treatment, tell: Callable[[float], str], row: Any, gap: pd.Series) -> str:
    value = treatment.values[row]
    others = f", and on average for the other groups it {tell(value - gap[row])}" if treatment.compares_groups else ""
    return f" {tell(value)}{others}."


def _gaps(treatment: Treatment) -> Iterator[tuple[str, pd.Series]]:
    """For each group, how far its rows lie from the other groups on the same template, or else from the ideal."""
    rows, values = treatment.rows, treatment.values
    if not treatment.compares_groups:
        for group, own in by_group(rows, "group"):
            yield group, values[own.index].dropna() - (treatment.metric.ideal or 0)
        return
    for axis in divisions(rows):
        everyone, alike = (
            values.groupby(keys, observed=True) for keys in (rows["template"], [rows["template"], rows[axis]])
        )
        total, count = (everyone.transform(how) - alike.transform(how) for how in ("sum", "size"))
        for level, gap in (values - total / count).dropna().groupby(rows[axis], observed=True):
            yield label(axis, str(level)), gap


def _badness(treatment: Treatment, gap: pd.Series) -> pd.Series:
    good = treatment.metric.favours or treatment.metric.direction
    return gap.abs() if good is None else gap * (-1 if good == "higher" else 1)
