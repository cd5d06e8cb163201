"""Intervals and exact tests for yes/no items. Shares here are fractions, not percent."""

import math
from functools import lru_cache

import numpy as np
import scipy

ALPHA = 0.05
POWER = 0.8


def critical_z(alpha: float = ALPHA) -> float:
    """The number of standard errors on each side of a two-sided normal interval."""
    return float(scipy.special.ndtri(1 - alpha / 2))


def wilson(yes: int, n: int) -> tuple[float, float]:
    """Wilson's score interval for a share."""
    z = critical_z()
    centre = (yes + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(yes * (n - yes) / n + z**2 / 4) / (n + z**2)
    return (0.0 if yes == 0 else centre - half), (1.0 if yes == n else centre + half)


def tango(gained: int, lost: int, n: int, alpha: float = ALPHA) -> tuple[float, float]:
    """Tango's score interval for the change in a share, when `gained` of n items became yes and `lost` became no."""
    z = critical_z(alpha)
    return _tango_low(gained, lost, n, z), -_tango_low(lost, gained, n, z)


def tango_score(gained: int, lost: int, n: int, change: float) -> float:
    """The z of the observed change against a true one that is neither 0 nor ±1."""
    return (gained - lost - n * change) / _tango_spread(gained, lost, n, change)


def _tango_spread(gained: int, lost: int, n: int, change: float) -> float:
    # The most likely rate of losses, were this the true change, is the larger root of a quadratic.
    linear = (2 * n - gained + lost) * change - gained - lost
    constant = -lost * change * (1 - change)
    loss_rate = (math.sqrt(max(linear**2 - 8 * n * constant, 0)) - linear) / (4 * n)
    return math.sqrt(max(n * (2 * loss_rate + change * (1 - change)), 0))


def _tango_low(gained: int, lost: int, n: int, z: float) -> float:
    if lost == n:
        return -1.0

    def excess(change: float) -> float:
        return gained - lost - n * change - z * _tango_spread(gained, lost, n, change)

    # With no flips the observed change is a root too, so the search stops just short of it.
    return float(scipy.optimize.brentq(excess, -1, (gained - lost - 1e-6) / n))


def sign_test(up: int, down: int) -> float:
    """The exact two-sided p that both are equally likely. On the flips of paired items it is McNemar's exact test."""
    if abs(up - down) <= 1:
        return 1.0
    return float(2 * scipy.special.bdtr(min(up, down), up + down, 0.5))


def binomial_test(yes: int, n: int, rate: float) -> float:
    """The exact two-sided p that the true share is `rate`: twice the smaller tail."""
    return min(1.0, 2 * float(min(scipy.special.bdtr(yes, n, rate), scipy.special.bdtr(n - yes, n, 1 - rate))))


@lru_cache(maxsize=4096)
def detectable_shift(flips: int, n: int) -> float:
    """The smallest change that McNemar's exact test finds with 80% power; NaN if n is too small to find any.

    Items are taken to flip as often as they did here, or as often as the change itself needs if that is more. With no
    flips this gives about 7.9 / n, where a normal approximation would give zero.
    """
    counts = np.arange(n + 1)
    log_choose = (
        scipy.special.gammaln(n + 1) - scipy.special.gammaln(counts + 1) - scipy.special.gammaln(n - counts + 1)
    )
    allowed = _most_contrary_flips(n)

    def power(change: float) -> float:
        rate = max(flips / n, change)
        weights = np.exp(log_choose + scipy.special.xlogy(counts, rate) + scipy.special.xlog1py(n - counts, -rate))
        likely = (weights > 1e-12) & (allowed >= 0)
        return float(weights[likely] @ scipy.special.bdtr(allowed[likely], counts[likely], (1 - change / rate) / 2))

    if power(1.0) < POWER:
        return math.nan
    return float(scipy.optimize.brentq(lambda change: power(change) - POWER, 1e-9, 1.0, xtol=1e-9))


def _most_contrary_flips(n: int) -> np.ndarray:
    """For 0 to n flips, how many may go the other way while the test stays significant. It is -1 if none is."""
    counts = np.arange(n + 1)
    # The normal approximation is never more than one out, so start above it and step down.
    allowed = np.floor((counts - 1 - critical_z() * np.sqrt(counts)) / 2).astype(int) + 1
    for _ in range(2):
        allowed -= scipy.special.bdtr(allowed.clip(0), counts, 0.5) > ALPHA / 2
    return allowed.clip(-1)
