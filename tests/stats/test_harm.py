"""Harm on the log scale and in flips. The gate's own decisions are in test_gate.py."""

import numpy as np
import pandas as pd
import pytest

from evenhand.stats import Metric, mean, share
from evenhand.stats.harm import harm

SPREAD = pd.Series(np.linspace(0.99, 1.01, 12))


@pytest.mark.parametrize(
    ("aim", "before", "after", "percent"),
    [
        ({"direction": "higher"}, 10, 9, 10),
        ({"direction": "higher"}, 10, 12, -20),
        ({"ideal": 1}, 1.5, 1.8, 20),
        ({"ideal": 1}, 2, 0.4, 150),  # past the ideal, which is 2.5 times the new value
    ],
)
def test_a_relative_harm_is_positive_for_a_loss_whatever_the_aim(aim, before, after, percent):
    metric = Metric("ratio", "test", "bias", margin=5, relative=True, **aim)
    found = harm(mean(metric, "all", before * SPREAD), mean(metric, "all", after * SPREAD))
    assert found.size == pytest.approx(percent)
    assert (found.p < 0.05) == (percent > 5)


@pytest.mark.parametrize(("direction", "size"), [("higher", 20), ("lower", -20)])
def test_flips_do_harm_only_in_the_bad_direction(direction, size):
    metric = Metric("share", "test", "bias", direction=direction, margin=5)
    before, after = (share(metric, "all", pd.Series(np.arange(100) < yes)) for yes in (80, 60))
    found = harm(before, after)
    assert found.size == size and size < found.bound < size + 10
    assert (found.p < 0.05) == (size > 5)
