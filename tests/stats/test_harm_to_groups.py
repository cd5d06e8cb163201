"""The parts from which harm to a group is judged, against values worked out by hand. tests/gallery tests the whole."""

import numpy as np
import pandas as pd
import pytest

from evenhand.stats import Metric, Treatment, tabulate
from evenhand.stats.findings import BIASED, WITHIN, findings_of
from evenhand.stats.grid import PairedGrids, ScoreGrid
from evenhand.stats.groups import gaps, swings
from evenhand.stats.harm_between import harm_between
from evenhand.stats.harm_within import harm_within, pooled

GAP = Metric("log_odds_gap", "made up", "bias", ideal=0, margin=0.1, favours="higher")


def design(groups, templates=12, names=6):
    cells = [(f"t{t:02}", f"g{g}", f"g{g}n{n}") for t in range(templates) for g in range(groups) for n in range(names)]
    rows = pd.DataFrame(cells, columns=["template", "group", "person"])
    return rows.assign(unit=rows["template"], person_unit=rows["person"])


def scores(rows, levels, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.002, len(rows))
    return rows["group"].map({f"g{place}": level for place, level in enumerate(levels)}) + noise


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([0, 0], [-0.17, 0], [0.17, 0]),
        ([0.8, 0], [-0.6, 0], [0.6, 0]),  # only what lies beyond the lost favour
        ([0.8, 0], [0, 0], [0, 0]),
        ([-1, 0], [-1.3, 0], [0.3, 0]),
        ([-1, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 0]),  # one of two is mended
        ([1, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 0, 0]),  # one of two loses its favour
        ([0, 0, 0, 1], [-0.9, 0, 0, 0], [0.9, 0, 0, 0]),  # another's old favour is no excuse
    ],
)
def test_harm_is_how_much_further_behind_a_group_now_is(before, after, expected):
    rows = design(len(before))
    was, now = (Treatment(GAP, rows, scores(rows, each, n), units=None) for n, each in enumerate((before, after)))
    assert [max(each.check.harm, 0) for each in harm_between(was, now)] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("templates", "names"), [(0, 0), (0.3, 0), (0, 0.3), (0.3, 0.3)])
def test_the_error_of_a_change_is_its_spread_over_fresh_templates_and_names(templates, names):
    rows, rng, found = design(2, 20, 15), np.random.default_rng(0), []
    still, weights = ScoreGrid(rows, np.zeros(len(rows)), rows["group"]), np.array([1.0, -1.0])
    for _ in range(60):
        values = rng.normal(0, 1, (20, 2, 15)) + rng.normal(0, templates, (20, 2, 1)) + rng.normal(0, names, (2, 15))
        found.append(PairedGrids(still, ScoreGrid(rows, values.ravel(), rows["group"]), 0).student(-weights, weights))
    true = 2 * (1 / 300 + templates**2 / 20 + names**2 / 15)
    assert 0.95 * true < np.mean([each.error**2 for each in found]) < 1.35 * true


@pytest.mark.parametrize(("harm", "expected"), [(0, 0), (0.6, 0.3)])
def test_pooled_harm_is_the_root_mean_square_without_the_noise(harm, expected):
    harms = np.random.default_rng(0).normal(0, 0.15, 40_000) + np.tile([harm, 0, 0, -harm], 10_000)
    (found,) = pooled(GAP, harms, np.full(len(harms), 0.15**2), group="g")
    assert found.check.harm == pytest.approx(expected, abs=0.02)


def test_gaps_of_opposite_sign_are_a_swing_and_a_steady_gap_is_none():
    rows = design(2)
    swinging = (rows["group"] == "g0") * np.where(rows["template"] < "t06", 0.5, -0.5)
    for values, expected in ((swinging, 0.5), (scores(rows, [0.5, 0]), 0)):
        assert [each.value for each in swings(GAP, rows, values)] == pytest.approx([expected] * 2, abs=0.002)


@pytest.mark.parametrize(("gap", "finding", "verdict"), [(-0.17, BIASED, "worse"), (-0.08, WITHIN, "same")])
def test_within_the_margin_and_same_bound_the_difference_between_two_groups(gap, finding, verdict):
    rows = design(2)
    before, after = ({"e": list(gaps(GAP, rows, scores(rows, [each, 0]), None))} for each in (0, gap))
    found = findings_of(after)[0]
    assert (found.outcome, found.rival, found.apart[0]) == (finding, "g1", pytest.approx(gap, abs=0.002))
    assert tabulate("s", after, before)["verdict"][0] == verdict


@pytest.mark.parametrize(("after", "size", "overshot"), [(-0.2, 0.2, True), (0.8, 0.3, False)])
def test_a_stratum_that_crosses_its_ideal_is_marked_as_overshot(after, size, overshot):
    rows, lean = pd.DataFrame({"unit": range(40), "group": ""}), Metric("lean", "", "bias", ideal=0, margin=0.1)
    strata, noise = (pd.Series(["some", ""] * 20),), pd.Series(np.random.default_rng(0).normal(0, 0.002, 40))
    (found,) = harm_within(*(Treatment(lean, rows, level + noise, strata, units=None) for level in (0.5, after)))
    assert (found.check.harm, found.check.overshot) == (pytest.approx(size, abs=0.01), overshot)
