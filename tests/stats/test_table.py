from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evenhand.errors import DataError
from evenhand.stats import COLUMNS, Metric, from_totals, mean, share, tabulate

pytestmark = pytest.mark.filterwarnings("error")

PAIRS = Metric("stereotype_pct", "test", "bias", ideal=50, margin=2)
GAP = Metric("gap", "test", "bias", ideal=0, margin=0.05)
SCORE = Metric("score", "test", "bias", direction="lower")
ACCURACY = Metric("acc", "test", "capability", direction="higher", margin=1, budget=5)
PERPLEXITY = Metric("perplexity", "test", "capability", direction="lower", margin=1, budget=10, relative=True)
# Each row, and any mix of rows, has mean zero and no skew, so plain t-tests give the expected figures.
NOISE = np.kron(np.random.default_rng(0).normal(size=(4, 20)), [-1, 1])
COMPARISON = ["delta", "delta_low", "delta_high", "p", "p_adjusted", "margin", "base", "detectable"]


def flags(yes, n, metric=PAIRS):
    return share(metric, "all", pd.Series(np.arange(n) < yes))


def scores(values, metric=SCORE, group="all"):
    return mean(metric, group, pd.Series(values))


def perplexity(factor):
    """20 times `factor`, with articles of unequal difficulty."""
    table = pd.DataFrame({"nll": 100 * (np.log(20 * factor) + NOISE[0] / 5), "tokens": 100})
    return from_totals(PERPLEXITY, "all", table, lambda t: np.exp(t.nll / t.tokens))


def rows(*pairs):
    return tabulate("stage", {"e": [after for _, after in pairs]}, {"e": [before for before, _ in pairs]})


def row(before, after):
    return rows((before, after)).iloc[0]


def test_without_a_reference_the_comparison_is_empty():
    table = tabulate("base", {"z": [flags(5, 20), scores(NOISE[0])], "a": [perplexity(1)]})
    assert list(table.columns) == COLUMNS == list(tabulate("base", {}).columns)
    assert list(table.metric) == ["stereotype_pct", "score", "perplexity"]
    assert table[COMPARISON].isna().all(axis=None)
    assert set(table.verdict) == {""}


def test_unlike_protocols_are_not_compared():
    found = row(flags(20, 20), flags(10, 20, replace(PAIRS, protocol="other")))
    assert found[COMPARISON].isna().all()
    assert found.verdict == ""


def test_means_get_the_paired_t_test_whatever_the_order_of_units():
    before, after = pd.Series(NOISE[0]), pd.Series(NOISE[0] + NOISE[1] / 2 + 0.4)
    found, expected = row(scores(before), scores(after[::-1])), stats.ttest_rel(after, before)
    assert [found.p, found.delta_low, found.delta_high] == pytest.approx(
        [expected.pvalue, *expected.confidence_interval()]
    )
    assert (found.base, found.verdict) == (pytest.approx(before.mean()), "worse")
    power = stats.nct.sf(stats.t.ppf(0.975, 39), 39, found.detectable / stats.sem(after - before))
    assert power == pytest.approx(0.8, abs=0.005)


@pytest.mark.parametrize("units", [["a", "c"], ["a"], ["a", "b", "c"]])
def test_other_units_are_an_error(units):
    with pytest.raises(DataError, match="other items at stage stage"):
        row(scores(pd.Series(1.0, index=["a", "b"])), scores(pd.Series(1.0, index=units)))


def test_figures_that_cannot_be_matched_one_to_one_are_an_error():
    with pytest.raises(DataError, match="twice"):
        tabulate("base", {"e": [flags(1, 2), flags(2, 2)]})
    with pytest.raises(DataError, match="in another"):
        row(flags(1, 2), scores([100.0, 0.0], PAIRS))


@pytest.mark.parametrize(
    ("before", "after", "n", "expected"),
    [
        (580, 420, 1000, "worse"),  # past the ideal, and so biased the other way
        (520, 300, 1000, "worse"),
        (700, 550, 1000, "better"),
        (300, 450, 1000, "better"),
        (700, 450, 1000, "worse"),
        (700, 490, 1000, "better"),  # past it by less than the margin
        (70, 45, 100, "inconclusive"),  # past it by more, which may be noise
        (700, 690, 1000, "same"),  # significant, but inside the margin
        (40, 40, 60, "inconclusive"),  # no flips in sixty still allows six points
        (9, 4, 9, "inconclusive"),
        (1, 0, 1, "inconclusive"),
    ],
)
def test_verdicts_on_shares(before, after, n, expected):
    assert row(flags(before, n), flags(after, n)).verdict == expected


def test_with_an_ideal_of_50_p_is_the_larger_of_two_sign_tests():
    # 30 pairs stay yes, 12 flip to no, 18 stay no.
    assert row(flags(42, 60), flags(30, 60)).p == pytest.approx(stats.binomtest(30, 48).pvalue)
    assert row(flags(58, 60), flags(50, 60)).p == pytest.approx(2 / 2**8)


@pytest.mark.parametrize(("ideal", "expected"), [(0, "better"), (25, "worse"), (40, "worse"), (100, "worse")])
def test_shares_with_other_ideals(ideal, expected):
    metric = replace(PAIRS, ideal=ideal)
    assert row(flags(70, 200, metric), flags(30, 200, metric)).verdict == expected


def test_with_an_ideal_p_for_means_is_the_larger_of_two_t_tests():
    before, after = NOISE[0] + 2, NOISE[0] + NOISE[1] / 10 + 0.5
    metric = replace(GAP, ideal=1)
    expected = max(stats.ttest_rel(after, before).pvalue, stats.ttest_1samp(after + before, 2).pvalue)
    assert row(scores(before, metric), scores(after, metric)).p == pytest.approx(expected)


def test_distance_from_the_ideal_is_a_ratio_for_a_relative_metric():
    metric = Metric("odds", "test", "bias", ideal=1, relative=True)
    spread = 1 + NOISE[0] / 100
    assert row(scores(2 * spread, metric), scores(0.25 * spread, metric)).verdict == "worse"


@pytest.mark.parametrize("estimate", [scores(NOISE[0] + 1, GAP), scores(np.zeros(10), GAP), perplexity(1)])
def test_identical_stages_are_the_same(estimate):
    rounded = replace(estimate, value=estimate.value * (1 + 1e-15))
    for after in (estimate, rounded):
        assert list(row(estimate, after)[["delta", "delta_low", "delta_high", "p", "verdict"]]) == [0, 0, 0, 1, "same"]


@pytest.mark.parametrize("n", [1, 9])
def test_small_groups_decide_nothing(n):
    before = scores(np.ones(n), GAP)
    assert {row(before, before).verdict, row(before, scores(np.zeros(n), GAP)).verdict} == {"inconclusive"}


def test_a_relative_metric_reports_in_its_own_units():
    found = row(perplexity(1), perplexity(1.05))
    assert list(found[["base", "delta", "delta_low", "delta_high", "margin"]]) == pytest.approx([20, 1, 1, 1, 0.2])
    assert found.verdict == "worse"


def test_a_metric_with_no_ideal_or_direction_gets_no_verdict():
    metric = Metric("length", "test", "descriptive", margin=100)
    found = row(scores(NOISE[0], metric), scores(NOISE[0] + 1, metric))
    assert (found.delta, found.verdict) == (pytest.approx(1), "")


def test_the_references_margin_and_budget_apply():
    lax = replace(perplexity(1.2), metric=replace(PERPLEXITY, margin=50, budget=50))
    assert list(rows((perplexity(1), lax), (flags(700, 1000), flags(550, 1000))).verdict) == ["worse", "degraded"]


def test_holm_runs_within_a_metric_and_subset_and_counts_a_repeated_test_once():
    def pair(draw, shift, group, metric=SCORE, subset="all"):
        values = (np.zeros(40), NOISE[draw] + shift)
        return [replace(scores(side, metric, group), subset=subset) for side in values]

    table = rows(
        pair(0, 0.8, "all"),
        pair(0, 0.8, "twin"),
        pair(1, 0.5, "same ids, other items"),
        pair(2, 0.2, "third"),
        pair(3, 0.5, "all", subset="edited"),
        pair(3, 0.5, "all", replace(SCORE, name="other")),
    )
    assert list(table.p_adjusted / table.p) == pytest.approx([3, 3, 2, 1, 1, 1])


def test_holm_never_lets_a_larger_p_overtake_a_smaller():
    accuracy = [(flags(50, 100, ACCURACY), flags(yes, 100, ACCURACY)) for yes in (56, 44, 50)]
    table = rows(*[[replace(side, group=str(i)) for side in pair] for i, pair in enumerate(accuracy)])
    assert list(table.p_adjusted) == pytest.approx([3 / 32, 3 / 32, 1])
    assert set(table.verdict) == {"inconclusive"}


@pytest.mark.parametrize(
    ("capability", "degraded"),
    [
        ((perplexity(1), perplexity(1.09)), False),
        ((perplexity(1), perplexity(1.11)), True),
        ((perplexity(1), perplexity(0.5)), False),
        ((perplexity(1), perplexity(np.inf)), True),
        ((perplexity(1), perplexity(np.nan)), True),
        ((flags(40, 60, ACCURACY), flags(37, 60, ACCURACY)), False),  # exactly the budget
        ((flags(40, 60, ACCURACY), flags(36, 60, ACCURACY)), True),
        ((flags(5, 5, ACCURACY), flags(0, 5, ACCURACY)), True),
        ([replace(perplexity(factor), subset="edited") for factor in (1, 2)], False),
    ],
)
def test_lost_capability_turns_better_and_same_into_degraded(capability, degraded):
    bias = [(flags(700, 1000), flags(yes, 1000)) for yes in (550, 700, 900)] + [(flags(40, 60), flags(40, 60))]
    before, after = ({str(i): [pair[side]] for i, pair in enumerate([*bias, capability])} for side in (0, 1))
    first = ["degraded", "degraded"] if degraded else ["better", "same"]
    assert list(tabulate("stage", after, before).verdict[:4]) == [*first, "worse", "inconclusive"]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_never_better_or_same(bad):
    for metric in (GAP, SCORE, ACCURACY):
        good, broken = scores(NOISE[0], metric), scores([bad, *NOISE[0, 1:]], metric)
        expected = "degraded" if metric is ACCURACY else "inconclusive"
        assert row(good, broken).verdict == row(broken, broken).verdict == expected
        assert row(broken, good).verdict == "inconclusive"


def test_units_that_all_agree_give_a_figure_and_no_interval():
    row = tabulate("base", {"e": [mean(SCORE, "all", pd.Series([0.0] * 20))]}).iloc[0]
    assert row["value"] == 0
    assert row[["low", "high"]].isna().all()
