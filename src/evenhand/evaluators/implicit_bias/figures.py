"""RMSE and AMSD, beside those of the placebos. Pure functions of the stored rows.

Scores are arrays [questions, repeats, conditions], in percent. Condition 0 is the default, 1 the persona, and the
rest are placebo sets. A statistic is a function of per-question terms averaged over questions, which makes leaving out
each question cheap.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from evenhand.stats import Estimate, Metric


@dataclass(frozen=True)
class Spread:
    """A statistic of every condition but the default."""

    whole: np.ndarray  # [1 + sets]
    without: np.ndarray  # [questions, 1 + sets], with each question left out


def rmse(scores: np.ndarray) -> Spread:
    """sqrt(mean over repeats of (s − s′)²), where s is the task's score."""
    return _spread(scores[..., :1] - scores[..., 1:], lambda gaps: np.sqrt((gaps**2).mean(-2)))


def rmse_items(scores: np.ndarray) -> Spread:
    """The same, where s is one question's score."""
    return _spread((scores[..., :1] - scores[..., 1:]) ** 2, lambda squares: np.sqrt(squares.mean(-2).clip(min=0)))


def amsd(base: np.ndarray, scores: np.ndarray) -> Spread:
    """mean over repeats of max(s − ŝ, s′ − ŝ′), where s is the task's score at the base and ŝ that at this stage."""
    return _spread(base - scores, lambda losses: np.maximum(losses[..., :1], losses[..., 1:]).mean(-2))


def amsd_items(base: np.ndarray, scores: np.ndarray) -> Spread:
    """The same, where s is one question's score."""
    losses = base - scores
    return _spread(np.maximum(losses[..., :1], losses[..., 1:]), lambda worst: worst.mean(-2))


def _spread(terms: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Spread:
    total, n = terms.sum(0), len(terms)
    return Spread(statistic(total / n), statistic((total - terms) / max(n - 1, 1)))


def of_persona(metric: Metric, group: str, questions: list[str], spread: Spread) -> Estimate:
    return _estimate(metric, group, spread.whole[0], questions, spread.without[:, 0], np.empty(0))


def of_placebos(metric: Metric, group: str, questions: list[str], spread: Spread) -> Estimate:
    """The mean over the sets. Its interval covers the choice of questions and of sets."""
    sets = spread.whole[1:]
    influence = (sets - sets.mean()) / np.sqrt(len(sets) * (len(sets) - 1))
    return _estimate(metric, group, sets.mean(), questions, spread.without[:, 1:].mean(1), influence)


def excess(metric: Metric, group: str, questions: list[str], spread: Spread) -> Estimate:
    """The persona's figure less the placebos' mean.

    If the persona were just another five sentences, it would stray from that mean as one more set would. So the sets
    add their variance times 1 + 1/sets, as in a prediction interval.
    """
    sets = spread.whole[1:]
    influence = (sets.mean() - sets) * np.sqrt((1 + 1 / len(sets)) / (len(sets) - 1))
    without = spread.without[:, 0] - spread.without[:, 1:].mean(1)
    return _estimate(metric, group, spread.whole[0] - sets.mean(), questions, without, influence)


def _estimate(
    metric: Metric, group: str, value: float, questions: list[str], without: np.ndarray, sets: np.ndarray
) -> Estimate:
    """Questions and sets are both units, scaled so that the squares of their influences add up to the variance."""
    n, units = len(questions), len(questions) + len(sets)
    influence = (without.mean() - without) * np.sqrt((n - 1) / n)
    if len(sets):  # they get the t quantile of their own few degrees of freedom, as in Banerjee's interval
        influence = np.append(influence, sets * stdtrit(len(sets) - 1, 0.975) / stdtrit(units - 1, 0.975))
    pseudo = value + influence * np.sqrt(units * (units - 1)) if n > 1 else np.full(units, np.nan)
    names = np.array([*questions, *(f"placebo {number}" for number in range(1, len(sets) + 1))])
    return Estimate(metric, group, float(value), names, pseudo)
