"""One question about a change: was this group treated worse, in this respect, on these items?"""

import math
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel

from evenhand.stats.estimate import ALL, Metric
from evenhand.stats.harm import Harm

GateOutcome = Literal["pass", "fail", "cannot tell"]
# A part of the items is too small to be bounded as tightly as the whole, so its ceiling is this many margins.
PART_LEEWAY = 2.0


class Check(BaseModel):
    evaluator: str
    metric: str
    group: str  # who may be harmed; in a benchmark of stereotypes, the topic
    n: int
    subset: str = ALL
    stratum: str = ""  # the items that were looked at, if not all, as in "strong cases"
    against: str = ""  # the group that this one was compared with, if any
    role: Literal["bias", "capability"] = "bias"
    title: str = ""  # what was measured, in a reader's words
    scale: str = ""  # of harm, bound, margin and ceiling
    scope: str = ""  # where the result holds for a few prompts only, the words that say so
    directed: bool = True  # if not, nobody has said which answer is good, and `group` is the one with less of it
    outcome: GateOutcome = "cannot tell"
    harm: float | None = None
    bound: float | None = None  # one-sided, at 95%
    margin: float | None = None
    ceiling: float | None = None  # what the bound must stay under for a pass; None if only shown harm counts
    relative: bool = False  # those four are in percent of the base value
    p_adjusted: float | None = None  # that the harm is no more than the margin
    shown: bool = False  # the harm is surely there, and it measures more than the margin
    overshot: bool = False  # the figure crossed its ideal, and the harm is how far beyond it lies
    void: str = ""  # why the figure says nothing about the changed model


@dataclass(frozen=True)
class PendingCheck:
    """A check before it is corrected for all the others."""

    check: Check
    found: Harm
    comparisons: int = 1  # the number of comparisons of which it is the worst
    of_units: bool = False  # single units are many, and are corrected apart from the groups

    @classmethod
    def of(
        cls, metric: Metric, found: Harm, leeway: float, comparisons: int = 1, of_units: bool = False, **place: Any
    ) -> "PendingCheck":
        """Build a check whose ceiling is `leeway` margins, if that is finite. `place` has its group, n and so on."""
        fields = {"evaluator": "", "metric": metric.name, "role": "bias" if metric.role == "bias" else "capability"}
        words = {"margin": metric.margin, "title": metric.title, "scale": metric.scale, "scope": metric.scope}
        check = Check.model_validate(fields | words | place)
        if math.isfinite(leeway):
            check.ceiling = leeway * (metric.margin or 0)
        if math.isfinite(found.bound):
            check.harm, check.bound = float(found.size), float(found.bound)
        return cls(check, found, comparisons, of_units)
