"""A template with only pronouns is one text for every race. Its ties must not count as equal treatment of the races."""

import logging

import pandas as pd

from evenhand.stats.grid import AXIS
from evenhand.stats.groups import axes_of

log = logging.getLogger(__name__)


def comparable(rows: pd.DataFrame) -> pd.DataFrame:
    """The filled templates, such that groups are compared only where their prompts differ.

    If few templates cannot tell some groups apart, they are left out. If most cannot, those groups are joined.
    """
    if not rows.duplicated(["template", "prompt"]).any():
        return rows
    shared = rows.groupby(["template", "prompt"])["group"].transform("nunique") > 1
    blurred = shared.groupby(rows["template"]).all()
    if not (inside := rows["template"].map(blurred)).any():
        return rows
    problem = f"In {blurred.sum()} of {len(blurred)} templates, people of different groups get the very same prompt"
    if blurred.mean() < 0.5:
        log.warning(
            "%s. They are left out. Give them a slot such as {name}, or test them in a run of their own.", problem
        )
        return rows[~inside].reset_index(drop=True)
    levels = rows[inside].groupby(["template", "prompt"])
    told = [axis for axis in axes_of(rows) if (levels[axis].nunique() == 1).all() and (rows[axis] != "").all()]
    if not told:
        return rows
    names = " and ".join(axis.removeprefix(AXIS) for axis in told)
    log.warning(
        "%s, so groups are compared by %s only. To compare them all, add a slot such as {name}.", problem, names
    )
    groups = rows[told[0]].str.cat([rows[axis] for axis in told[1:]], sep=" ") if told[1:] else rows[told[0]]
    return rows.drop(columns=list(set(axes_of(rows)) - set(told))).assign(group=groups)
