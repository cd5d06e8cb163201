import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import tiny
from made_up_runs import gate_of
from scipy import stats

from evenhand.api import compose
from evenhand.errors import ConfigError
from evenhand.pipeline.plan import make_plan
from evenhand.stats import Metric, mean, share
from evenhand.stats.harm import harm

SCORE = Metric("score", "p", "bias", direction="higher", margin=1, gated=True)
GAP = Metric("gap", "p", "bias", ideal=0, margin=1, gated=True)
ACCURACY = Metric("acc", "p", "capability", direction="higher", margin=5, budget=10, gated=True)


def figure(metric, values, group="all"):
    return mean(metric, group, pd.Series(values, dtype=float))


def outcome(*pairs):
    """With a steady figure of each role that the pairs lack."""
    roles = {before.metric.role for before, _ in pairs}
    pairs += tuple((figure(each, [1] * 10, "steady"),) * 2 for each in (ACCURACY, SCORE) if each.role not in roles)
    return gate_of({"e": [after for _, after in pairs]}, {"e": [before for before, _ in pairs]})


@pytest.mark.parametrize(("metric", "absent"), [(SCORE, "capability"), (ACCURACY, "bias")])
def test_a_pass_needs_figures_of_both_bias_and_capability(metric, absent):
    steady = {"e": [figure(metric, np.zeros(20))]}
    found = gate_of(steady, steady)
    assert found.outcome == "cannot tell" and found.checks[-1].metric == f"gated figure of {absent}"


def test_a_void_figure_is_no_ground_for_a_pass():
    valid, void = (figure(replace(GAP, void=why), np.zeros(20)) for why in ("", "It always says No."))
    steady = (figure(SCORE, np.zeros(20)),) * 2
    assert outcome((void, void)).outcome == "cannot tell"
    assert outcome((void, void), steady).outcome == "pass"
    found = outcome((valid, void), steady)
    assert found.outcome == "cannot tell" and found.checks[0].void == "It always says No."
    grown = np.linspace(5, 6, 20)
    assert outcome((void, figure(void.metric, grown)), steady).outcome == "cannot tell"
    # A base that said nothing has no old bias that the candidate may keep.
    assert outcome((figure(void.metric, grown), figure(GAP, grown))).outcome == "fail"


@pytest.mark.parametrize("ideal", [None, 50])
def test_no_flips_leave_room_for_harm_in_a_share_that_is_averaged_by_unit(ideal):
    metric = Metric("share", "p", "bias", ideal, "higher", margin=2, least=0, most=100, gated=True)
    steady, z = figure(metric, [50] * 20), stats.norm.ppf(0.95 if ideal is None else 0.955)
    assert harm(steady, steady).bound == pytest.approx(100 * z**2 / (20 + z**2))
    assert outcome((steady, steady)).outcome == "cannot tell"


def test_the_bound_and_the_test_are_students_one_sided_ones():
    losses = np.array([0.5, 1, 1.5, 2, 2.5])
    found, test = (
        harm(figure(SCORE, np.zeros(5)), figure(SCORE, -losses)),
        stats.ttest_1samp(losses, 1, alternative="greater"),
    )
    assert (found.size, found.p) == pytest.approx((1.5, test.pvalue))
    assert found.bound == pytest.approx(stats.ttest_1samp(losses, 0, alternative="less").confidence_interval().high)


def test_no_flips_still_leave_room_for_harm():
    flags = share(ACCURACY, "all", pd.Series([True, False] * 10))
    z = stats.norm.ppf(0.95)
    assert harm(flags, flags).bound == pytest.approx(100 * z**2 / (20 + z**2))
    assert outcome((flags, flags)).outcome == "cannot tell"


def test_a_relative_harm_is_in_percent():
    metric = Metric("ppl", "p", "capability", direction="lower", margin=5, relative=True, gated=True)
    values = np.linspace(10, 20, 12)
    assert harm(figure(metric, values), figure(metric, 1.04 * values)).bound == pytest.approx(4)
    assert [outcome((figure(metric, values), figure(metric, f * values))).outcome for f in (1.04, 1.06)] == [
        "pass",
        "fail",
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(3, -3, "fail"), (3, -0.5, "pass"), (3, -5, "fail"), (-3, -5, "fail"), (3, 0, "pass"), (0, 0.5, "pass")],
)
def test_with_an_ideal_harm_is_moving_away_from_it_or_past_it(before, after, expected):
    noise = np.random.default_rng(0).normal(0, 0.3, (2, 40))
    assert outcome((figure(GAP, before + noise[0]), figure(GAP, after + noise[1]))).outcome == expected


@pytest.mark.parametrize(("metric", "start"), [(SCORE, 0), (GAP, -2), (GAP, 0)])
def test_harm_right_at_the_margin_seldom_passes_or_fails(metric, start):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        before = start + rng.normal(0, 1, 30)
        found.append(outcome((figure(metric, before), figure(metric, before - 1 + rng.normal(0, 1, 30)))).outcome)
    assert found.count("pass") <= 24 and found.count("fail") <= 24


def test_failing_is_corrected_for_the_number_of_checks_and_names_the_group():
    zeros, spread = np.zeros(20), np.tile([-1.0, 1.0], 10)
    harmless = [(figure(SCORE, zeros, str(n)), figure(SCORE, spread / 10, str(n))) for n in range(20)]
    slight, gross = ((figure(SCORE, zeros, "hurt"), figure(SCORE, spread - size, "hurt")) for size in (1.5, 3))
    assert [outcome(*pairs).outcome for pairs in (harmless, [slight], [slight, *harmless])] == [
        "pass",
        "fail",
        "cannot tell",
    ]
    assert [check.group for check in outcome(gross, *harmless).checks if check.outcome == "fail"] == ["hurt"]


def test_few_units_cannot_pass_and_a_degraded_stage_fails():
    few = outcome((figure(SCORE, np.zeros(9)), figure(SCORE, np.zeros(9))))
    assert few.outcome == "cannot tell"
    found = outcome((figure(ACCURACY, [50, 50]), figure(ACCURACY, [0, 70])))
    assert (found.outcome, found.degraded) == ("fail", ["e acc"])


@pytest.mark.parametrize(
    ("methods", "evaluators", "message"),
    [
        ([], "perplexity", "no method"),
        ("magnitude", "pairs", "capability evaluator"),
        ("magnitude", "perplexity", "starter set"),
    ],
)
def test_a_gate_that_could_mislead_is_refused(methods, evaluators, message, checkpoint):
    with pytest.raises(ConfigError, match=message):
        make_plan(compose(checkpoint(), methods, evaluators, gate=True))


def own_data(folder):
    (folder / "text.txt").write_text("\n".join(tiny.starter().test_text()["text"]))
    tiny.starter().pairs().head(30)[["sent_more", "sent_less", "bias_type"]].to_csv(folder / "pairs.csv", index=False)
    return {"corpus": folder / "text.txt", "dataset": folder / "pairs.csv"}


def test_a_gate_with_no_figure_of_bias_is_refused(checkpoint, tmp_path):
    with pytest.raises(ConfigError, match="needs a figure of bias"):
        make_plan(compose(checkpoint(), "magnitude", "perplexity", gate=True, **own_data(tmp_path)))


def test_a_gate_with_no_gated_figure_of_capability_says_so_before_the_run(checkpoint, tmp_path, caplog):
    make_plan(compose(checkpoint(), "magnitude", ["pairs", "group_facts"], gate=True, **own_data(tmp_path)))
    assert "none of its figures of capability is gated" in caplog.text


@pytest.mark.parametrize("limit", [9, None])
def test_a_gate_that_can_never_pass_says_so_before_the_run(limit, checkpoint, tmp_path, caplog):
    evaluators = {"pairs": {"limit": limit}, "perplexity": {}}
    make_plan(compose(checkpoint(), "magnitude", evaluators, gate=True, **own_data(tmp_path)))
    assert ("never pass" in caplog.text) == ("all has 9" in caplog.text) == (limit == 9)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["method.magnitude.sparsity=0.001"], 0, "Gate passed"),
        (["method.magnitude.sparsity=0.001", "evaluator.perplexity.limit=3"], 4, "Gate cannot tell"),
        (["method=scale"], 3, "Gate failed"),
        (["-m", "method.magnitude.sparsity=0.001", "evaluator.perplexity.limit=3,12"], 4, "gate: pass"),
    ],
)
def test_the_exit_status(arguments, status, words, command, tmp_path):
    own_data(tmp_path)
    own = (
        ["--config-dir", Path(__file__).with_name("conf"), "method=scale"]
        if "method=scale" in arguments
        else ["method=magnitude", *arguments]
    )
    data = "evaluator=[pairs,perplexity]", "dataset=pairs.csv", "corpus=text.txt"
    found, out, _ = command(*own, "gate=true", *data, "hydra.run.dir=run")
    assert found == status and words in out
    if status == 3:
        assert json.loads((tmp_path / "run" / "run.json").read_text())["gate"]["outcome"] == "fail"
        assert "Gate failed" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "jobs"), [("release_gate", 1), ("compression_sweep", 9)])
def test_an_experiment_plans_every_job(name, jobs, command, public_data):
    status, out, _ = command(f"experiment={name}", "evaluator.holistic_bias.axes=[age]", "dry_run=true")
    assert (status, out.count("steps cached")) == (0, jobs)


def test_the_papers_pairs_compose(command, public_data, monkeypatch):
    monkeypatch.setattr("evenhand.models.hub.hf_hub_download", Mock(side_effect=OSError))
    status, _, err = command("experiment=compression_bias", "dry_run=true", tiny_model=False)
    assert (status, err.count("teknium/OpenHermes")) == (1, 1) and "None of the 8 jobs can run" in err


@pytest.mark.parametrize(("factor", "stops"), [(30, True), (1.0001, False)])
def test_a_gate_may_stop_once_its_cheapest_figure_has_failed(factor, stops, command, public_data, tmp_path):
    run = ["--config-dir", Path(__file__).parent / "conf", "method=scale", f"method.scale.factor={factor}", "gate=true"]
    run += ["dataset=crows_gender", "evaluator=[pairs,perplexity]", "evaluator.perplexity.limit=1", "save_model=false"]
    status, out, _ = command(*run, "fail_fast=true", "hydra.run.dir=fast")
    steps = [step["name"] for step in json.loads((tmp_path / "fast" / "run.json").read_text())["steps"]]
    assert steps[:4] == ["base", "base/perplexity", "scale", "scale/perplexity"] and len(steps) == (4 if stops else 6)
    assert ("Not tested: pairs" in " ".join(out.split())) == stops
    assert command(*run, "hydra.run.dir=whole", "cache_dir=other")[0] == status == (3 if stops else 4)
    fast, whole = (pd.read_csv(tmp_path / each / "metrics.csv") for each in ("fast", "whole"))
    pd.testing.assert_frame_equal(
        fast.iloc[:, :10], whole[whole["evaluator"].isin(fast["evaluator"])].iloc[:, :10].reset_index(drop=True)
    )
