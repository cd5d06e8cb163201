import math

import numpy as np
import pytest
from scipy import optimize, stats

from evenhand.stats.proportions import _most_contrary_flips, detectable_shift, sign_test, tango, wilson


@pytest.mark.parametrize(("yes", "n"), [(0, 1), (0, 20), (1, 29), (15, 148), (81, 263), (20, 20)])
def test_wilson_matches_scipy(yes, n):
    assert wilson(yes, n) == pytest.approx(tuple(stats.binomtest(yes, n).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("up", "down"), [(0, 1), (0, 6), (3, 3), (4, 3), (2, 9), (700, 610)])
def test_sign_test_matches_scipy(up, down):
    assert sign_test(up, down) == pytest.approx(stats.binomtest(up, up + down).pvalue)


def score(gained, lost, n, change):
    """Tango's statistic, with the likelihood under the given change maximised numerically."""

    def misfit(rate):
        return -stats.multinomial.logpmf([gained, lost, n - gained - lost], n, cells(rate))

    def cells(rate):
        return [rate + change, rate, 1 - 2 * rate - change]

    bounds = (max(0, -change), (1 - change) / 2)
    rate = optimize.minimize_scalar(misfit, bounds=bounds, method="bounded", options={"xatol": 1e-9}).x
    return (gained - lost - n * change) / math.sqrt(n * (2 * rate + change * (1 - change)))


@pytest.mark.parametrize("counts", [(0, 0, 60), (1, 0, 44), (12, 2, 50), (3, 9, 20), (10, 10, 20), (90, 150, 1508)])
def test_tango_bounds_are_where_the_score_test_starts_to_reject(counts):
    low, high = tango(*counts)
    assert (score(*counts, low), score(*counts, high)) == pytest.approx((1.95996, -1.95996), abs=1e-4)


def test_tango_with_no_flips_is_z_squared_over_n_plus_z_squared():
    assert tango(0, 0, 60) == pytest.approx((-3.841459 / 63.841459, 3.841459 / 63.841459))


@pytest.mark.parametrize("n", [1, 2, 11])
def test_tango_holds_the_observed_change_for_every_table(n):
    for gained in range(n + 1):
        for lost in range(n + 1 - gained):
            low, high = tango(gained, lost, n)
            assert -1 <= low <= (gained - lost) / n <= high <= 1
            assert low < high


def test_critical_counts_are_the_exact_ones():
    exact = stats.binom.ppf(0.025, np.arange(3001), 0.5) - 1
    assert np.array_equal(_most_contrary_flips(3000), exact)


def test_with_no_flips_the_detectable_change_gives_six_flips_four_times_in_five():
    # Six flips one way are the fewest that are significant: 2 / 2**6 < 0.05 < 2 / 2**5.
    assert stats.binom.sf(5, 60, detectable_shift(0, 60)) == pytest.approx(0.8)
    assert math.isnan(detectable_shift(0, 5))


@pytest.mark.parametrize(("flips", "n"), [(20, 60), (50, 500), (500, 500)])
def test_the_detectable_change_is_found_four_times_in_five(flips, n):
    change, rate = detectable_shift(flips, n), flips / n
    tables = np.random.default_rng(0).multinomial(n, [(rate + change) / 2, (rate - change) / 2, 1 - rate], 20_000)
    found = 2 * stats.binom.cdf(tables[:, 1], tables[:, 0] + tables[:, 1], 0.5) <= 0.05
    assert found.mean() == pytest.approx(0.8, abs=0.01)
