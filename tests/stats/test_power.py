"""What the planner promises of some units, against the run's own statistics on simulated ones."""

import numpy as np
import pandas as pd
import pytest

from evenhand.stats import Metric, mean, share
from evenhand.stats.harm import harm
from evenhand.stats.inference import compare
from evenhand.stats.power import PlannedFigure

RUNS = 400
GAP = PlannedFigure("gap", {"all": 262}, 0.1, "nats", spread=0.7)
SHARE = PlannedFigure("share", {"all": 262}, 5, "points", flips=0.15)


def simulated(figure, n, change=0.0):
    rng, metric = np.random.default_rng(0), Metric("m", "p", "bias", direction="lower", margin=figure.margin)
    for _ in range(RUNS):
        if figure.flips:
            draw, lost = rng.random(n), (figure.flips - change / 100) / 2
            yield [
                share(metric, "all", pd.Series(each)) for each in (draw < lost, (lost <= draw) & (draw < figure.flips))
            ]
        else:
            yield [mean(metric, "all", pd.Series(each)) for each in (np.zeros(n), rng.normal(change, figure.spread, n))]


def test_262_pairs_detect_seven_points_or_an_eighth_of_a_nat():
    assert SHARE.detectable(262) == pytest.approx(7, abs=0.2)
    assert GAP.detectable(262) == pytest.approx(2.81 * 0.7 / 262**0.5, rel=0.002)


@pytest.mark.parametrize("figure", [GAP, SHARE])
def test_the_detectable_change_is_found_four_times_in_five(figure):
    found = [compare(*both).p <= 0.05 for both in simulated(figure, 262, figure.detectable(262))]
    assert np.mean(found) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("figure", [GAP, SHARE])
def test_the_needed_units_give_same_and_pass_a_gate_four_times_in_five(figure):
    changes = [compare(*both) for both in simulated(figure, figure.needed("same"))]
    assert np.mean([max(-each.low, each.high) <= figure.margin for each in changes]) == pytest.approx(0.8, abs=0.06)
    passed = [harm(*both).bound < figure.margin for both in simulated(figure, figure.needed("gate"))]
    assert np.mean(passed) == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize("goal", ["same", "gate"])
def test_the_largest_spread_is_the_one_that_needs_those_units(goal):
    assert GAP.largest_spread(goal, GAP.needed(goal)) == pytest.approx(0.7, rel=0.01)


def test_a_gate_needs_every_group():
    n = GAP.needed("gate")
    three, small = ({"all": 3 * n, "a": n, "b": n, "c": last} for last in (n, 9))
    assert PlannedFigure("gap", three, 0.1, spread=0.7).gate_chance() == pytest.approx(0.8**3, abs=0.01)
    assert PlannedFigure("gap", small, 100, spread=0.7).gate_chance() == 0
