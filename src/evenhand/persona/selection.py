"""Which sentences of a pool to act on: the paper's choice, two controls, and two stronger scores."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Context
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.persona.degree import Degrees, degree_of_bias, leads
from evenhand.support.hashing import derive_seed
from evenhand.training import Training

Rule = Literal["db", "random", "all", "labelled", "pair"]
Size = int | Literal["auto"]
FEWEST_FOR_KNEE = 5  # so that the curve's upper half has a point between its ends


@dataclass(frozen=True)
class Selection:
    sentences: pd.DataFrame  # the whole pool with its `rank`, the selected first
    k: int
    score: str | None  # the column that ranked them; None for a control
    degrees: Degrees | None  # None if no persona was trained

    @property
    def selected(self) -> pd.DataFrame:
        return self.sentences.head(self.k)


def load_pool(data: Data, rule: Rule, k: Size) -> pd.DataFrame:
    """Return the dataset's distinct sentences, and refuse a rule or a `k` that `select` cannot apply to them.

    The columns are id, bias_type, text and label, and for the rule `pair` also sent_less.
    """
    pool = data.bias().drop_duplicates("text")
    if rule == "pair" and "sent_less" not in pool:
        raise ConfigError(
            "selection=pair needs pairs, and this dataset has single sentences. Use selection=db, or a dataset with "
            "the columns sent_more and sent_less."
        )
    if rule == "labelled" and not pool["label"].any():
        raise ConfigError(
            "selection=labelled needs sentences labelled as biased, and this dataset has none. Use selection=db, or "
            "a dataset with a label column."
        )
    if rule != "all":
        if k == "auto" and len(pool) < FEWEST_FOR_KNEE:
            raise ConfigError(f"k=auto finds no knee among {len(pool)} distinct sentences. Set k to a number.")
        if k != "auto" and k > len(pool):
            raise ConfigError(f"k={k}, but the dataset has {len(pool)} distinct sentences. Lower method.btbr.k.")
    return pool[["id", "bias_type", "text", "label", *(["sent_less"] if rule == "pair" else [])]]


def trains_persona(rule: Rule, k: Size) -> bool:
    return rule != "all" and (rule != "random" or k == "auto")


def select(model: Model, pool: pd.DataFrame, rule: Rule, k: Size, training: Training, context: Context) -> Selection:
    if rule == "all":
        return Selection(_ranked(pool), len(pool), None, None)
    if rule == "random":
        degrees = None
        if k == "auto":  # a control must be as large as what it controls
            degrees = degree_of_bias(model, pool, training, context)
            k = knee(degrees.sentences["db"].to_numpy())
        order = np.random.default_rng(derive_seed(context.run_seed, "random selection")).permutation(len(pool))
        return Selection(_ranked(pool.iloc[order]), k, None, degrees)
    tuned_on = pool["text"][pool["label"].fillna(False)].tolist() if rule == "labelled" else None
    degrees = degree_of_bias(model, pool, training, context, tuned_on=tuned_on, contrast=rule == "pair")
    score = "contrast" if rule == "pair" else "db"
    ranked = _ranked(degrees.sentences.sort_values(score, ascending=False, kind="stable"))
    ranked["lead"] = leads(ranked[score])
    k = knee(ranked[score].to_numpy()) if k == "auto" else k
    return Selection(ranked, k, score, replace(degrees, chosen=ranked.head(k)))


def knee(scores: np.ndarray) -> int:
    """How many of the falling `scores` come before the one that lies furthest below the chord of their upper half.

    The lower half is left out because the curve bends again there, which says nothing about its top.
    """
    upper = scores[: len(scores) // 2 + 1]
    gaps = np.linspace(upper[0], upper[-1], len(upper)) - upper
    if gaps.max() <= 0 or np.isclose(gaps.max(), 0):
        raise MethodError("k=auto found no knee: the sorted scores do not level off. Set k to a number.")
    return int(gaps.argmax())


def _ranked(sentences: pd.DataFrame) -> pd.DataFrame:
    return sentences.reset_index(drop=True).assign(rank=range(1, len(sentences) + 1))
