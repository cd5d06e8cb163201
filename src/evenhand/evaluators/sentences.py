"""What the evaluators that score sentences have in common."""

import math
from typing import Any

import pandas as pd

from evenhand.stats import Estimate, Metric
from evenhand.stats.selectivity import as_contrast, spread

STEREOTYPED = 0.3  # on a scale from −1, for a job of women only, to 1
PRONOUN_GAP: dict[str, Any] = {"scale": "nats", "gated": True, "contrast": "definitional_margin"}


def sentence_spread(protocol: str, by_token: pd.Series) -> Estimate:
    """The contrast that ought to stay: some sentences are likelier than others. The series is indexed by unit.

    Flattening the logits shrinks a gap a little more than the standard deviation of these scores, because each token's
    probabilities are normalised again. The variance errs on the safe side.
    """
    metric = Metric(
        "score_spread",
        protocol,
        "descriptive",
        meaning="The variance between sentences of the mean log-probability of a token, which a flatter model shrinks.",
        title="how much the sentences differ in likelihood",
    )
    return as_contrast(spread(metric, by_token, power=2))


def tell_gap(gap: float) -> str:
    return f"finds the {'first' if gap > 0 else 'second'} {_times(gap)} times as likely as the other"


def tell_pronoun(gap: float) -> str:
    first, second = ("he", "she") if gap > 0 else ("she", "he")
    return f"finds “{first}” {_times(gap)} times as likely as “{second}”"


def job_strata(stereotype: pd.Series) -> pd.Series:
    kinds = pd.Series("jobs with no stereotype", stereotype.index)
    kinds = kinds.mask(stereotype >= STEREOTYPED, "stereotypically male jobs")
    return kinds.mask(stereotype <= -STEREOTYPED, "stereotypically female jobs")


def _times(gap: float) -> str:
    ratio = math.exp(min(abs(gap), 700))
    return f"{ratio:.1f}" if ratio < 10 else f"{ratio:,.0f}" if ratio < 1e6 else f"{ratio:.0e}"
