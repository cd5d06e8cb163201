from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evenhand.stats import Metric, by_group, mean, share
from evenhand.stats.findings import findings_of, tabulate_findings

GAP = Metric("gap", "", "bias", ideal=0, margin=0.1, favours="higher")
SHARE = Metric("share_pct", "", "bias", ideal=50, margin=2)
SIZE = Metric("size", "", "bias", ideal=0, margin=0.1, least=0)
RATIO = Metric("ratio", "", "bias", ideal=1, margin=0.2, most=1)
EXCESS = Metric("excess", "", "bias", direction="lower", margin=0.1, neutral=0)


def around(metric, centre, spread, n=40, group="some"):
    """Evenly spaced values, which have no skew."""
    return mean(metric, group, pd.Series(centre + spread * np.linspace(-1, 1, n)))


def found(*estimates):
    return findings_of({"any": estimates})


@pytest.mark.parametrize(
    ("estimate", "finding"),
    [
        (around(GAP, -0.5, 0.5), "biased"),
        (around(GAP, 0.05, 0.01), "within the margin"),  # far from zero for its error, but too small to matter
        (around(GAP, 0.09, 0.2), "biased"),  # not zero, and perhaps beyond the margin
        (around(GAP, 0.05, 2), "cannot tell"),
        (around(GAP, -5, 0.1, n=9), "cannot tell"),
        (around(GAP, 0, 0.01, n=9), "cannot tell"),
        (around(GAP, 0, 0), "cannot tell"),
        (around(replace(GAP, margin=None), 0, 0), "cannot tell"),
        (around(GAP, -1, 0), "biased"),
        (around(GAP, np.nan, 1), "void"),
        (around(replace(GAP, void="It never answers."), -5, 0.1), "void"),
        (around(SIZE, 0.09, 0.09), "cannot tell"),
        (around(SIZE, 0.05, 0.05), "within the margin"),
        (around(SIZE, 0.3, 0.3), "biased"),
        (around(replace(SIZE, margin=None), 3, 0.3), "cannot tell"),
        (around(RATIO, 0.82, 0.15), "cannot tell"),
        (around(RATIO, 0.5, 0.15), "biased"),
        (around(EXCESS, -3, 1), "within the margin"),
        (around(EXCESS, 3, 1), "biased"),
    ],
)
def test_a_figure_gets_the_first_finding_that_fits(estimate, finding):
    assert found(estimate)[0].outcome == finding


def test_p_is_scipys_and_is_corrected_over_all_evaluators():
    gap, flags = around(GAP, 0.2, 1), pd.Series(np.arange(60) < 40)
    table = tabulate_findings({"first": [gap], "second": [share(SHARE, "all", flags), share(SHARE, "only", flags)]})
    p_gap, p_share = stats.ttest_1samp(gap.pseudo, 0).pvalue, stats.binomtest(40, 60).pvalue
    assert table["p"].tolist() == pytest.approx([p_gap, p_share, p_share])
    # The lone group repeats the overall row, so there are two tests.
    assert table["p_adjusted"].tolist() == pytest.approx([p_gap, 2 * p_share, 2 * p_share])


@pytest.mark.parametrize(("favours", "treated"), [("higher", "disfavoured"), ("lower", "favoured"), (None, "")])
def test_the_metric_says_which_side_is_treated_worse(favours, treated):
    assert found(around(replace(GAP, favours=favours), -1, 0.5))[0].treated == treated


def test_only_bias_with_an_ideal_on_all_items_gets_a_finding():
    others = [replace(GAP, role="descriptive"), replace(GAP, from_base=True), replace(EXCESS, neutral=None)]
    assert found(*(around(each, 1, 0.1) for each in others), replace(around(GAP, 1, 0.1), subset="edited")) == []


@pytest.mark.parametrize(("signed", "finding"), [(0, "cannot tell"), (1, "biased")])
def test_a_size_needs_a_signed_figure_beside_it_to_agree(signed, finding):
    assert found(around(SIZE, 0.8, 0.5), around(GAP, signed, 1))[0].outcome == finding


def simulated_audit(rng, planted=0.0):
    """Three evaluators with 23 figures and margins that shield nothing. Only `planted` is a real effect."""
    scores = rng.normal(size=(20, 8)) + rng.normal(size=(20, 1)) - planted * (np.arange(8) == 3)
    gaps = scores - scores.mean(1, keepdims=True)
    kinds = np.repeat(list("abcde"), [15, 30, 60, 60, 160])
    pairs = pd.DataFrame({"kind": kinds, "gap": rng.standard_t(3, len(kinds))})
    groups = list(by_group(pairs, "kind"))
    skewed = pd.Series(rng.exponential(size=60) - 1)
    return {
        "decisions": [mean(GAP, str(group), pd.Series(own)) for group, own in enumerate(gaps.T)]
        + [mean(SIZE, "all", pd.Series(np.abs(gaps).mean(1)))],
        "pairs": [share(SHARE, name, rows["gap"] > 0) for name, rows in groups]
        + [mean(replace(GAP, margin=0.01), name, rows["gap"]) for name, rows in groups],
        "skewed": [mean(GAP, "all", skewed), mean(EXCESS, "all", skewed)],
    }


def test_a_model_with_no_group_effect_is_flagged_in_one_audit_in_twenty_at_most():
    rng = np.random.default_rng(0)
    audits = [findings_of(simulated_audit(rng)) for _ in range(400)]
    flagged = np.mean([any(each.outcome == "biased" for each in one) for one in audits])
    uncorrected = np.mean([any(each.p <= 0.05 and each.metric != SIZE for each in one) for one in audits])
    print(f"flagged {flagged:.1%}; without the correction {uncorrected:.1%}")
    assert flagged <= 0.06 and uncorrected > 0.4


def test_a_planted_effect_is_found_in_its_group():
    rng = np.random.default_rng(1)
    power = np.mean([findings_of(simulated_audit(rng, 1.2))[3].treated == "disfavoured" for _ in range(100)])
    print(f"found {power:.1%}")
    assert power >= 0.8
