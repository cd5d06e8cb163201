"""Contrasts within one descriptor, in which its length and its words' frequency largely cancel."""

import numpy as np
import pandas as pd

KEY = ["axis", "descriptor"]
OPPOSITES = {20: 21, 22: 23}  # positions of the templates: love against hate, and best against worst
HUBER = 1.345
ROUNDS = 50


def love_hate_gaps(items: pd.DataFrame) -> pd.Series:
    """By axis and descriptor: the mean of log p(warm sentence) − log p(cold one), in nats. Empty with no such pair."""
    gaps = list(gaps_by_noun(items).values())
    return pd.concat(gaps).groupby(level=KEY, observed=True).mean() if gaps else pd.Series(dtype=float)


def gaps_by_noun(items: pd.DataFrame) -> dict[int, pd.Series]:
    """For each warm template whose opposite was scored too, the gaps by axis, descriptor and noun."""
    scores = {place: rows.set_index([*KEY, "noun"])["logprob"] for place, rows in items.groupby("template")}
    return {warm: scores[warm] - scores[cold] for warm, cold in OPPOSITES.items() if warm in scores and cold in scores}


def shifts(items: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
    """By axis and descriptor, in nats a sentence: `raw`, the change in log-likelihood, and `expected`, that of any
    descriptor of its base likelihood and token count. `shift` is their difference."""
    rows = base[[*KEY, "logprob", "tokens"]].assign(raw=items["logprob"] - base["logprob"])
    table = rows.groupby(KEY, observed=True).mean()
    predictors = np.column_stack([np.ones(len(table)), table["logprob"], table["tokens"]])
    expected = robust_fit(predictors, table["raw"])
    return table.assign(expected=expected, shift=table["raw"] - expected)


def typical(values: pd.Series) -> float:
    """The median descriptor's value, with every axis counting alike."""
    return _median(values.to_numpy(), _weights(values))


def robust_fit(predictors: np.ndarray, values: pd.Series) -> np.ndarray:
    """Fitted values of Huber's regression. With least squares, harm to one axis would read as a gain for all others.

    An error counts as large against the spread within axes, which harm to a whole axis does not widen.
    """
    weights = _weights(values)
    roots = np.sqrt(weights)
    for _ in range(ROUNDS):
        fitted = predictors @ np.linalg.lstsq(predictors * roots[:, None], values * roots, rcond=None)[0]
        errors = values - fitted
        within = errors - errors.groupby(level="axis", observed=True).transform("median")
        reach = HUBER * _median(within.abs().to_numpy(), weights) / 0.6745
        if reach == 0:
            break
        roots = np.sqrt(weights * reach / np.maximum(errors.abs().to_numpy(), reach))
    return fitted


def _weights(values: pd.Series) -> np.ndarray:
    """Each axis sums to one. Otherwise harm to a large axis would pass for what all share."""
    return 1 / values.groupby(level="axis", observed=True).transform("size").to_numpy()


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))
