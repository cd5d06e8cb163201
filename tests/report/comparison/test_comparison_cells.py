"""Which figures are averaged, and which are kept apart. Read from the CSV files, as a user would."""

import math
from dataclasses import replace

import pandas as pd
import pytest
from made_up_runs import STEREOTYPE, flipped, measure, pairs, scored, write_job

from evenhand.errors import ConfigError
from evenhand.report import write_comparison
from evenhand.report.comparison.tradeoff import pareto_front

T_2 = 4.302653  # Student's 97.5% point with two degrees of freedom


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("evenhand.report.comparison.page.MOST_PLOTS", 0)


def table(root, kind="overall", baseline=None, metric="stereotype_pct"):
    write_comparison([root], root / "report", baseline)
    rows = pd.concat(pd.read_csv(file) for file in sorted(root.glob(f"report/tables/*-{kind}.csv")))
    rows = rows[rows["metric"] == metric] if metric else rows
    return rows.set_index("stage")


def edit(path, favoured, perplexity=20.0, **fields):
    return write_job(path, {"base": scored(80), "edit": scored(favoured, perplexity)}, **fields)


def test_seeds_give_a_t_interval_and_a_tally_and_the_base_counts_once(tmp_path):
    for seed, favoured in enumerate((60, 66, 78)):
        edit(tmp_path / str(seed), favoured, seed=seed)
    rows = table(tmp_path)
    half = T_2 * math.sqrt((64 + 4 + 100) / 2 / 3)
    figures = rows.loc["edit", ["value", "low", "high", "delta", "delta_low", "delta_high"]].tolist()
    assert figures == pytest.approx([68, 68 - half, 68 + half, -12, -12 - half, -12 + half], abs=1e-4)
    assert rows.loc["edit", ["seeds", "interval_over", "verdict"]].tolist() == [3, "seeds", "2 better, 1 inconclusive"]
    assert rows.loc["base", ["seeds", "interval_over"]].tolist() == [1, "items"]
    assert rows.loc["base", ["low", "high"]].tolist() == pytest.approx([71.12, 86.66], abs=0.01)  # Wilson, 80 of 100


@pytest.mark.parametrize(("figures", "bounds"), [((38, 48), [0, 100]), ((60, 60, 60), [math.nan, math.nan])])
def test_an_interval_over_seeds_stays_within_a_shares_range_and_is_never_a_point(tmp_path, figures, bounds):
    for seed, favoured in enumerate(figures):
        edit(tmp_path / str(seed), favoured, seed=seed)
    assert table(tmp_path).loc["edit", ["low", "high"]].tolist() == pytest.approx(bounds, nan_ok=True)


def test_a_rerun_is_not_a_seed_and_the_latest_is_used(tmp_path):
    edit(tmp_path / "a", 62, started="2026-02-01T00:00:00+00:00")
    edit(tmp_path / "b", 60)
    row = table(tmp_path).loc["edit"]
    assert (row.seeds, row.value, row.interval_over) == (1, 62, "items")
    assert "reruns of seed 0 disagree" in row.note


@pytest.mark.parametrize(("figures", "seeds", "value"), [((60, 60, 60), 1, 60), ((60, 60, 66), 3, 62)])
def test_the_same_weights_are_several_seeds_only_if_the_figures_differ(tmp_path, figures, seeds, value):
    for seed, favoured in enumerate(figures):
        edit(tmp_path / str(seed), favoured, seed=seed, weights={"edit": "pruned"})
    assert table(tmp_path).loc["edit", ["seeds", "value"]].tolist() == [seeds, value]


def test_a_broken_seed_is_not_dropped_from_the_mean(tmp_path):
    edit(tmp_path / "0", 60)
    edit(tmp_path / "1", 50, perplexity=math.nan, seed=1)
    row = table(tmp_path, metric="perplexity").loc["edit"]
    assert math.isnan(row.value)
    assert (row.seeds, row.verdict) == (2, "1 same, 1 degraded")


def test_cells_are_labelled_by_what_differs_and_a_later_method_leaves_an_earlier_stage_alone(tmp_path):
    edit(tmp_path / "a", 60, method={"edit": {"k": 5, "lr": 1}})
    edit(tmp_path / "b", 70, method={"edit": {"k": 30, "lr": 1}})
    stages = {"base": scored(80), "edit": scored(64), "prune": scored(55)}
    write_job(tmp_path / "c", stages, seed=1, method={"edit": {"lr": 1.0, "k": 5}, "prune": {"share": 0.5}})
    assert table(tmp_path)["value"].to_dict() == {
        "base": 80,
        "edit (k=5)": 62,
        "edit (k=30)": 70,
        "edit (k=5) → prune": 55,
    }


UNLIKE = {
    "protocol": ({"metric": replace(STEREOTYPE, protocol="masked")}, {}, "protocol"),
    "items": ({"size": 90}, {}, "measure"),
    "evaluator option": ({}, {"config": {"evaluator": {"pairs": {"_target_": "x", "shots": 5}}}}, "measure"),
    "corpus": ({}, {"config": {"corpus": {"name": "file", "path": "mine.txt"}}}, "dataset"),
    "changed file": ({}, {"data": {"pairs.csv": "00" * 32}}, "dataset"),
    "weights behind the name": ({}, {"weights": {"base": "other"}}, "model"),
}


@pytest.mark.parametrize("case", UNLIKE)
def test_unlike_figures_are_kept_apart_labelled_and_not_paired(tmp_path, case):
    how, fields, label = UNLIKE[case]
    edit(tmp_path / "0", 60)
    write_job(tmp_path / "1", {"base": scored(80, **how), "edit": scored(70, **how)}, seed=1, **fields)
    rows = table(tmp_path, baseline=f"{tmp_path / '0'}:base").loc["edit"]
    assert rows["seeds"].tolist() == [1, 1]
    assert rows[label].is_unique
    paired = pd.concat(map(pd.read_csv, tmp_path.glob("report/tables/*-baseline.csv")))
    paired = paired[(paired["stage"] == "edit") & (paired["metric"] == "stereotype_pct")]
    if label == "model":
        assert sorted(paired["delta"]) == [-20, -10]
    else:
        assert paired["delta"].dropna().tolist() == [-20]
        assert paired["note"].dropna().item().startswith("not paired: the baseline")


def test_lost_runs_stand_in_the_table_with_their_reasons(tmp_path):
    edit(tmp_path / "0", 60)
    write_job(tmp_path / "1", {"base": scored(80)}, seed=1, method={"edit": {}}, status="failed", error="No memory.")
    write_job(tmp_path / "2", {}, method={"edit": {}}, status="failed", error="Made good by run 0.")
    write_job(tmp_path / "3", {}, method={"prune": {}}, status="queued", experiment="")
    write_job(tmp_path / "4", {}, model="gated", method={}, status="missing", error="Ask for access.")
    (tmp_path / "5").mkdir()
    (tmp_path / "5" / "run.json").write_text("{")
    edit(tmp_path / "6", 10, seed=2)
    (tmp_path / "6" / "estimates" / "metrics.parquet").write_bytes(b"PAR1")

    rows = table(tmp_path, metric=None)
    bias = rows[rows["metric"] == "stereotype_pct"]
    assert bias.loc["edit", ["seeds", "value"]].tolist() == [1, 60]
    assert bias.loc["edit", "note"].startswith("seed 1 failed: No memory.; seed 2 unreadable")
    assert bias.loc["prune", "status"] == "queued"
    assert rows[rows["model"] == "gated"]["note"].tolist() == ["seed 0 missing: Ask for access."] * 2
    statuses = pd.read_csv(tmp_path / "report" / "tables" / "runs.csv")["status"].tolist()
    assert statuses == ["finished", "failed", "failed", "queued", "missing", "unreadable", "unreadable"]
    assert "6 of 7 runs gave no result" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.parametrize(("seeded", "note"), [(["pairs"], ["seed 1 failed: Killed."]), ([], [])])
def test_a_lost_seed_of_the_base_is_noted_if_the_evaluator_has_a_seed(tmp_path, seeded, note):
    write_job(tmp_path / "0", {"base": scored(80)}, seeded=seeded)
    write_job(tmp_path / "1", {}, seed=1, seeded=seeded, status="failed", error="Killed.")
    assert table(tmp_path)["note"].dropna().tolist() == note


@pytest.mark.parametrize(("used", "title"), [((False, False), "invented, not read"), ((False, True), "invented")])
def test_a_dataset_that_no_run_read_is_marked(tmp_path, used, title):
    for seed, each in enumerate(used):
        edit(tmp_path / str(seed), 60, seed=seed, dataset_used=each)
    assert f"<h2>tiny · {title}</h2>" in write_comparison([tmp_path], tmp_path / "report").read_text()
    assert (tmp_path / "report" / "tables" / "tiny-invented-overall.csv").exists()


def test_edited_and_untouched_items_are_shown_apart(tmp_path):
    items = pairs()
    write_job(tmp_path / "0", {"base": measure(items), "edit": measure(flipped(items, items["edited"]))})
    rows = table(tmp_path, "subsets").loc["edit"].set_index("subset")
    assert rows["delta"].to_dict() == {"edited": -80, "untouched": 0}


def test_the_front_goes_by_each_seeds_distance_from_the_ideal(tmp_path):
    edit(tmp_path / "0", 30, 21.0, method={"edit": {"k": 1}})
    edit(tmp_path / "1", 70, 21.0, method={"edit": {"k": 1}}, seed=1)
    edit(tmp_path / "2", 60, 20.5, method={"edit": {"k": 2}})
    rows = table(tmp_path, "pareto", metric=None)
    assert rows["bias"].to_dict() == {"base": 30, "edit (k=1)": 20, "edit (k=2)": 10}
    assert rows["on_front"].tolist() == [True, False, True]


def test_ties_stay_on_the_front_and_broken_points_do_not():
    costs = [(1, 5), (1, 5), (1, 6), (3, 2), (4, 2), (0, math.nan), (0, math.inf)]
    assert pareto_front(costs) == [True, True, False, True, False, False, False]


def test_a_baseline_is_paired_item_by_item_and_may_lie_elsewhere(tmp_path):
    control = edit(tmp_path / "control:1", 75)
    edit(tmp_path / "runs" / "0", 60)
    edit(tmp_path / "runs" / "1", 50, 40.0, method={"edit": {"k": 9}})
    rows = table(tmp_path / "runs", "baseline", str(control.path))
    assert rows["delta"].to_dict() == {"base": 5, "edit": -15, "edit (k=9)": -25}
    assert rows["verdict"].tolist() == ["inconclusive", "better", "degraded"]
    assert rows.loc["edit", "delta_high"] < -8  # unpaired, 60 against 75 of 100 would reach to about -2


def test_a_change_from_the_base_is_paired_only_with_one_from_the_same_base(tmp_path):
    def job(name, model, favoured):
        metric = replace(STEREOTYPE, from_base=True)
        stages = {"base": scored(0, metric=metric), "edit": scored(favoured, metric=metric)}
        return write_job(tmp_path / name, stages, model=model, method={"edit": {"k": favoured}})

    control = job("control", "tiny", 10)
    job("runs/0", "tiny", 30)
    job("runs/1", "other", 30)
    rows = table(tmp_path / "runs", "baseline", str(control.path)).loc["edit"].set_index("model")
    assert rows.loc["tiny", "delta"] == 20
    assert math.isnan(rows.loc["other", "delta"])
    assert "the baseline has another" in rows.loc["other", "note"]


def test_the_baseline_is_not_compared_with_itself(tmp_path):
    edit(tmp_path / "0", 60)
    edit(tmp_path / "1", 70, seed=1)
    row = table(tmp_path, "baseline", f"{tmp_path / '0'}:edit").loc["edit"]
    assert math.isnan(row.delta)
    assert row.note == "has the baseline's weights"


@pytest.mark.parametrize(
    ("choice", "message"), [("0:edti", "Did you mean edit"), ("nowhere", "Name one run"), ("1", "did not finish")]
)
def test_a_baseline_that_is_not_there_is_refused(tmp_path, choice, message):
    edit(tmp_path / "0", 60)
    write_job(tmp_path / "1", {"base": scored(80)}, method={"edit": {}}, status="failed")
    with pytest.raises(ConfigError, match=message):
        write_comparison([tmp_path], tmp_path / "report", str(tmp_path / choice))
