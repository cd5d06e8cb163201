"""One question about a change: was this group treated worse, in this respect, on these items?"""

from typing import Literal

from pydantic import BaseModel

from evenhand.stats.estimate import ALL

GateOutcome = Literal["pass", "fail", "cannot tell"]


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
    void: str = ""  # why the figure says nothing about the changed model
