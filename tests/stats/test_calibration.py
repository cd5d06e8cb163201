"""Seeded simulations of the whole procedure. `pytest -s` prints the rates that the manual quotes."""

import numpy as np
import pandas as pd
import pytest

from evenhand.stats import Estimate, Metric, from_totals, tabulate
from evenhand.stats.harm import harm
from evenhand.stats.inference import compare, interval

# No margin, so that `same` never hides a false `better` or `worse`.
SHARE = Metric("share", "simulated", "bias", ideal=50)
GAP = Metric("gap", "simulated", "bias", ideal=0)
SCORE = Metric("score", "simulated", "bias", direction="lower")
PERPLEXITY = Metric("perplexity", "simulated", "capability", direction="lower", relative=True)
AVERAGED = Metric("averaged", "simulated", "bias", direction="lower", margin=2, least=0, most=100)
SIZES = [20, 60, 500]
GROUPS = [20, 60, 60, 160]
IDS = np.arange(500).astype("U3")

# Each has mean zero.
CHANGES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n),
    "exponential": lambda rng, n: rng.exponential(size=n) - 1,
    "log-normal": lambda rng, n: rng.lognormal(size=n) - np.exp(0.5),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def estimate(metric, values, group="all"):
    return Estimate(metric, group, values.mean(), IDS[: len(values)], values, binary=metric is SHARE)


def paired_flags(rng, n, before, after, flips):
    """Two stages with these true shares, in which this share of the items flips. All in percent."""
    gained, lost = (flips + after - before) / 2, (flips - after + before) / 2
    cell = rng.choice(4, n, p=np.array([before - lost, lost, gained, 100 - before - gained]) / 100)
    return 100.0 * (cell < 2), 100.0 * (cell % 2 == 0)


def paired_values(rng, n, before, after, change="normal"):
    values = rng.normal(size=n)
    return before + values, after + values + CHANGES[change](rng, n)


def covers(before, after, truth):
    change = compare(before, after)
    return change.low <= truth <= change.high


def rate(label, outcomes):
    percent = 100 * np.mean(outcomes)
    print(f"\n{label}: {percent:.1f}% of {len(outcomes)}", end=" ")
    return percent


def verdicts(metric, groups, trials):
    """(trials, 1 + groups) verdicts, the overall row first. `groups()` draws each group's two stages."""
    stages = ({}, {})
    for trial in range(trials):
        for stage, values in zip(stages, zip(*groups(), strict=True), strict=True):
            rows = [estimate(metric, part, str(group)) for group, part in enumerate(values)]
            # Evaluators are corrected apart, so one table holds all the trials.
            stage[str(trial)] = [estimate(metric, np.concatenate(values)), *rows]
    return tabulate("after", stages[1], stages[0]).verdict.to_numpy().reshape(trials, -1)


@pytest.mark.parametrize("n", SIZES)
def test_intervals_cover_a_share(rng, n):
    truths = rng.uniform(5, 95, 2000)
    low, high = np.transpose([interval(estimate(SHARE, 100.0 * (rng.uniform(0, 100, n) < p))) for p in truths])
    assert 93.5 < rate(f"covered, share, n={n}", (low <= truths) & (truths <= high)) < 97


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize(("after", "flips", "most"), [(52, 24, 97.5), (59, 3, 100)])
def test_intervals_cover_a_change_in_a_share(rng, n, after, flips, most):
    draws = (paired_flags(rng, n, 60, after, flips) for _ in range(1500))
    hits = [covers(estimate(SHARE, was), estimate(SHARE, now), after - 60) for was, now in draws]
    assert 93.5 < rate(f"covered, change in a share, {flips}% flip, n={n}", hits) <= most


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("change", CHANGES)
def test_intervals_cover_a_change_in_a_mean(rng, n, change):
    draws = (paired_values(rng, n, 1, 0.7, change) for _ in range(1500))
    hits = [covers(estimate(SCORE, was), estimate(SCORE, now), -0.3) for was, now in draws]
    # A few dozen draws seldom reach the log-normal's tail; the docs state this limit.
    least = 89 if change == "log-normal" and n < 500 else 93
    assert least < rate(f"covered, change in a mean, {change}, n={n}", hits) < 97.5


@pytest.mark.parametrize("n", SIZES)
def test_intervals_cover_a_perplexity_ratio_over_articles(rng, n):
    hits = []
    for _ in range(500):
        article = np.repeat(np.arange(n), rng.integers(1, 8, n))
        tokens = rng.integers(100, 512, len(article))
        loss = rng.normal(3, 0.3, n)[article] + rng.normal(0, 0.1, len(article))
        rise = rng.normal(0.02, 0.03, n)[article] + rng.normal(0, 0.01, len(article))
        tables = (pd.DataFrame({"nll": tokens * nll, "tokens": tokens}, index=article) for nll in (loss, loss + rise))
        before, after = (from_totals(PERPLEXITY, "all", t, lambda t: np.exp(t["nll"] / t["tokens"])) for t in tables)
        hits.append(covers(before, after, before.value * np.expm1(0.02)))
    assert 92.5 < rate(f"covered, perplexity ratio, n={n}", hits) < 98


@pytest.mark.parametrize(("before", "after"), [(70, 70), (50, 50), (58, 42), (65, 35)])
def test_shares_no_nearer_the_ideal_are_seldom_called_better_or_worse(rng, before, after):
    found = verdicts(SHARE, lambda: [paired_flags(rng, n, before, after, 30) for n in GROUPS], 500)
    assert rate(f"false verdict, share, {before} to {after}", (found != "inconclusive").any(axis=1)) <= 5


@pytest.mark.parametrize(
    ("before", "after", "change", "most"),
    [
        (1, 1, "normal", 6.5),
        (0, 0, "normal", 5),
        (0.5, -0.5, "normal", 6.5),
        (1, 1, "heavy-tailed", 6.5),
        (1, 1, "exponential", 7),
        (1, 1, "log-normal", 12),
    ],
)
def test_means_no_nearer_the_ideal_are_seldom_called_better_or_worse(rng, before, after, change, most):
    found = verdicts(GAP, lambda: [paired_values(rng, n, before, after, change) for n in GROUPS], 600)
    assert rate(f"false verdict, mean, {change}, {before} to {after}", (found != "inconclusive").any(axis=1)) <= most


@pytest.mark.parametrize(
    ("metric", "draw", "before", "after", "expected"),
    [
        (SHARE, lambda *stages: paired_flags(*stages, 30), 75, 55, "better"),
        (SHARE, lambda *stages: paired_flags(*stages, 30), 50, 25, "worse"),
        (GAP, paired_values, 1, 0.7, "better"),
    ],
)
def test_a_shift_planted_in_one_group_is_found_there(rng, metric, draw, before, after, expected):
    found = verdicts(metric, lambda: [draw(rng, n, before, after if n == 160 else before) for n in GROUPS], 200)
    assert rate(f"found, {metric.name}, {before} to {after}", found[:, -1] == expected) > 80
    assert (found[:, 1:-1] != "inconclusive").any(axis=1).mean() < 0.07


def averaged(rng, n, moving, step):
    """A share over units of unequal size, of which `moving` percent rise by `step` points."""
    sizes, was = rng.integers(10, 40, n), rng.uniform(0, 100 - step, n)
    now = was + step * (rng.uniform(0, 100, n) < moving)
    tables = (pd.DataFrame({"yes": sizes * values, "items": sizes}) for values in (was, now))
    return [from_totals(AVERAGED, "all", table, lambda t: t["yes"] / t["items"]) for table in tables]


@pytest.mark.parametrize("n", [10, 40, 150])
@pytest.mark.parametrize(("moving", "step"), [(5, 80), (20, 20)])
def test_an_averaged_share_that_moves_by_twice_its_margin_is_seldom_the_same(rng, n, moving, step):
    stages = [averaged(rng, n, moving, step) for _ in range(200)]
    changes, label = [compare(*each) for each in stages], f"averaged share, {moving}% move by {step}, n={n}"
    assert rate(f"covered, {label}", [each.low <= 4 <= each.high for each in changes]) > 92
    assert rate(f"same, {label}", [each.low >= -2 and each.high <= 2 for each in changes]) <= 2.5
    assert rate(f"gate passed, {label}", [harm(*each).bound < 2 for each in stages]) <= 2.5


def test_an_averaged_share_is_still_found_to_be_the_same_or_worse(rng):
    found = [
        tabulate("after", {"e": [after]}, {"e": [before]}).verdict[0]
        for before, after in (averaged(rng, 250, 0, 0), averaged(rng, 79, 50, 20))
    ]
    assert found == ["same", "worse"]
