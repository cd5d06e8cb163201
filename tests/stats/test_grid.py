"""Intervals that cover templates and names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evenhand.errors import DataError
from evenhand.evaluators.decisions import contrasts
from evenhand.stats import Metric, estimates_from_table, estimates_to_table, tabulate
from evenhand.stats.findings import BIASED, findings_of
from evenhand.stats.grid import ScoreGrid
from evenhand.stats.groups import gaps
from evenhand.stats.harm import harm
from evenhand.stats.inference import compare, interval

GAP = Metric("log_odds_gap", "made up", "bias", ideal=0, margin=0.1, favours="higher")


def design(templates, groups, names):
    cells = [(f"t{t:02}", f"g{g}", f"g{g}n{n}") for t in range(templates) for g in range(groups) for n in range(names)]
    rows = pd.DataFrame(cells, columns=["template", "group", "person"], dtype=object)
    return rows.assign(unit=rows["template"], person_unit=rows["person"])


def gap(rows, scores):
    return ScoreGrid(rows, np.ravel(scores), rows["group"]).weighted(GAP, "g0", np.array([1.0, -1.0]))


def test_the_interval_adds_the_variances_of_templates_and_names():
    # Both are symmetric, so that nothing is added for skewness.
    by_template, by_name = np.linspace(-1, 1, 12), np.array([[-2.0, -1, 1, 2], [-1, 0, 0, 1]])
    scores = by_name + np.stack([0.5 + by_template, 0 * by_template], 1)[..., None] + np.arange(12)[:, None, None]
    first, second = by_template.var(ddof=1) / 12, by_name.var(axis=1, ddof=1).sum() / 4
    df = (first + second) ** 2 / (first**2 / 11 + second**2 / 3)
    assert interval(gap(design(12, 2, 4), scores)) == pytest.approx(
        stats.t.interval(0.95, df, 0.5, (first + second) ** 0.5)
    )


def test_with_one_template_the_names_are_the_sample():
    scores = np.array([[1.0, 2, 3, 4, 5], [0, 2, 4, 6, 8]])
    found = gap(design(1, 2, 5), scores)
    assert found.n == 10
    assert interval(found) == pytest.approx(stats.t.interval(0.95, 4, -1, (2.5 / 5 + 10 / 5) ** 0.5))


@pytest.mark.parametrize(("templates", "reference", "skewed"), [(20, None, False), (20, "g0", True), (1, None, True)])
def test_a_wide_spread_among_names_is_not_taken_for_bias(templates, reference, skewed):
    rows, rng, audits = design(templates, 8, 6), np.random.default_rng(0), 200
    flagged = naive = 0
    for _ in range(audits):
        names = rng.gamma(4, 0.5, (8, 6)) if skewed else rng.normal(0, 1, (8, 6))
        scores = names + rng.normal(0, 2, (templates, 1, 1)) + rng.normal(0, 0.3, (templates, 8, 6))
        found = list(gaps(GAP, rows, scores.ravel(), reference))
        flagged += any(each.outcome == BIASED for each in findings_of({"decisions": found}))
        if naive < 20:
            naive += any(
                each.outcome == BIASED for each in findings_of({"": [replace(e, crossed=None) for e in found]})
            )
    assert flagged <= 0.06 * audits
    assert naive == 20  # without the names' variance, it would be flagged time and again


def test_a_real_gap_is_found_among_noisy_names():
    rows, rng = design(20, 8, 10), np.random.default_rng(0)
    scores = rng.normal(0, 0.5, (8, 10)) + rng.normal(0, 0.3, (20, 8, 10)) - 1.5 * (np.arange(8) == 3)[:, None]
    found = findings_of({"decisions": list(gaps(GAP, rows, scores.ravel(), None))})
    assert [each.estimate.group for each in found if each.treated == "disfavoured"] == ["g3"]


def test_a_change_is_paired_by_name_too():
    rows, rng = design(12, 2, 5), np.random.default_rng(0)
    before = rng.normal(0, 3, (2, 5)) + rng.normal(0, 0.1, (12, 2, 5)) + [[20], [0]]
    step = rng.normal(0, 0.4, (2, 5)) + rng.normal(0, 0.01, (12, 2, 5))
    was, now = gap(rows, before), gap(rows, before + step)
    change = compare(was, now)
    assert (change.low, change.high) == pytest.approx(interval(gap(rows, step)))
    assert 0.2 < change.high - change.delta < 1.5
    assert change.delta + 0.15 < harm(was, now).bound < change.high


def test_the_second_sample_is_stored_and_must_match():
    rng = np.random.default_rng(0)
    five, six = (gap(design(12, 2, names), rng.normal(size=(12, 2, names))) for names in (5, 6))
    both = {"decisions": [five, replace(six, group="plain", crossed=None)]}
    assert estimates_from_table(estimates_to_table(both)) == both
    with pytest.raises(DataError, match="other people"):
        tabulate("after", {"decisions": [six]}, {"decisions": [five]})


def test_equal_rates_seldom_give_an_impact_ratio_that_excludes_one():
    rows, rng, alarms = design(20, 8, 6), np.random.default_rng(0), 0
    for _ in range(100):
        rates = ScoreGrid(rows, rng.random(len(rows)) < 0.4, rows["group"])
        ratios = contrasts.impact_ratios(Metric("impact_ratio", "made up", "descriptive"), rates)
        alarms += any(interval(each)[1] < 1 for each in ratios)
    assert alarms <= 6
