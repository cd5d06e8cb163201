"""Run folders as earlier releases wrote them: MEMIT on a tiny random model, measured on the starter set."""

from pathlib import Path

import pandas as pd
import pytest

import evenhand
from evenhand.api import compose
from evenhand.evaluators import stereoset
from evenhand.report import write_comparison
from evenhand.results.folder import RunFolder
from evenhand.results.migration import in_todays_options
from evenhand.stats import tabulate
from evenhand.support.presets import preset

each_format = pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("stored").iterdir()), ids=lambda p: p.name
)


@each_format
def test_a_stored_run_opens_whole_and_gives_its_figures_again(path):
    folder = RunFolder(path)
    base, last = folder.record().stages
    assert set(folder.items(last.name)) == {"pairs", "perplexity"} and len(folder.artifacts(last)[0].table) == 3
    again = tabulate(last.name, folder.estimates(last.name), folder.estimates(base.name))
    stored = folder.metrics().query("stage == @last.name").reset_index(drop=True)
    pd.testing.assert_frame_equal(again, stored, check_dtype=False)
    assert set(folder.findings().query("group == 'all'")["metric"]) == {"stereotype_pct", "likelihood_gap"}


@each_format
def test_a_stored_run_is_a_baseline_for_a_new_one(path, checkpoint, tmp_path):
    evenhand.run(checkpoint(), [], {"pairs": {"limit": 12}, "perplexity": {"limit": 12}}, output_dir=tmp_path / "new")
    page = write_comparison([tmp_path / "new", path], tmp_path / "report", str(path)).read_text()
    measured_then = [each for each in page.split("<tbody>") if "gap_size" not in each and "score_spread" not in each]
    assert "memit" in page and not any("not paired" in section for section in measured_then)


def test_a_reworded_protocol_is_still_the_same_protocol(checkpoint, tmp_path, public_data, monkeypatch):
    today = stereoset.PROTOCOLS["bias_bench"]
    earlier = "mean token log-probability, with a start token before the first alone (bias-bench)"
    monkeypatch.setitem(stereoset.PROTOCOLS, "bias_bench", earlier)
    options = {"limit": 4, "protocol": "bias_bench"}
    evenhand.run(checkpoint(), [], {"stereoset": options}, output_dir=tmp_path / "old")
    folder = RunFolder(tmp_path / "old")
    assert set(pd.read_csv(folder.path / "metrics.csv")["protocol"]) == {earlier}
    stored = folder.estimates("base")["stereoset"]
    assert set(folder.metrics()["protocol"]) == {each.metric.protocol for each in stored} == {today}


@each_format
def test_a_stored_run_and_a_new_one_on_its_data_are_on_the_same_data(path):
    then = in_todays_options(RunFolder(path).record().config)
    assert then["dataset"] == in_todays_options(compose("gpt2", [], "pairs"))["dataset"]
    decisions = {"name": "decisions", "path": None, "bias_type": None, "limit": None, "held_out": 0.5}
    assert in_todays_options({"dataset": decisions})["dataset"] == preset("dataset", "decisions")


def test_an_option_that_is_newer_than_a_run_says_what_that_run_did():
    today = preset("method", "btbr")
    then = {key: value for key, value in today["btbr"].items() if key not in ("triples", "target")}
    filled = in_todays_options({"method": {"btbr": then}})["method"]["btbr"]
    assert (filled["triples"], filled["target"]["spill_weight"]) == ("spans", 0)
    assert in_todays_options({"method": today})["method"] == today
