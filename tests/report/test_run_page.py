import subprocess
import sys

import matplotlib
import pandas as pd
import pytest
from made_up_runs import flipped, measure, pairs, ranking, write_run
from pages import Page

from evenhand.report import write_report
from evenhand.results.artifact import Artifact, Plot

AWKWARD = ["<script>x</script>", "$x$ $\\nope{$", "[red]50%_&", "{{ 7 * 7 }}", "宗教"]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """80 of 100 pairs favour the stereotype at first, then 64, then 48."""
    items = pairs({"age": 50, "gender": 50})
    first = flipped(items, items.index % 5 == 1).where(items.index.to_series() < 80, items)
    second = flipped(first, (items.index % 5 == 2) & (items.index < 80))
    stages = {"base": measure(items), "edit": measure(first), "prune": measure(second)}
    artifacts = [ranking([f"quoted sentence {number}." for number in range(130)])]
    path = tmp_path_factory.mktemp("chain")
    return Page(write_run(path, stages, artifacts, ["two edits failed"], warnings=["the corpus is short"]))


def test_the_parts_come_in_order(chain):
    marks = ["measured with pairs, perplexity", "How sure", "the corpus is short", "two edits failed", "Group by group"]
    marks += ["What each stage did and showed", "Edits applied", "Provenance", "abc123", "9f" * 32]
    positions = [chain.visible.index(mark) for mark in marks]
    assert positions == sorted(positions)
    assert ["base/pairs", "12.3", "812", "no"] in chain.rows
    assert "protocol: 512-token windows" in chain.text


def test_the_page_needs_no_script_and_no_network(chain):
    assert not chain.tags & {"script", "iframe", "object"}
    assert all(link.startswith("data:") for link in chain.links)
    assert "url(" not in chain.text
    assert "@import" not in chain.text


def test_a_chain_is_compared_with_the_base_and_with_the_stage_before(chain):
    starts = [row[:5] for row in chain.rows]
    assert ["all", "100", "80.0", "64.0", "-16.0"] in starts
    assert ["all", "100", "80.0", "48.0", "-32.0"] in starts
    assert ["all", "100", "64.0", "48.0", "-16.0"] in starts
    assert "prune against edit" in chain.visible


def test_sensitive_text_is_folded_and_its_plot_is_not(chain):
    assert "quoted sentence 99." in chain.text
    assert "quoted sentence" not in chain.visible
    assert "Content warning" in chain.text
    assert "(picture)" in chain.visible.partition("What each stage did and showed")[2]


def test_a_long_table_is_cut_with_a_note(chain):
    assert "quoted sentence 100." not in chain.text
    assert "first 100 of 130 rows. All are in artifacts/edit/ranking.csv" in chain.visible


def test_users_text_stays_text(tmp_path):
    items = pairs(dict.fromkeys([*AWKWARD, "bell\x07"], 10))
    table = pd.DataFrame({AWKWARD[0]: [1, 2], AWKWARD[1]: [0.1, 1e-5], "_hidden": [0.0, None], "text": AWKWARD[2:4]})
    plot = Plot(AWKWARD[0], (AWKWARD[1], "_hidden"), AWKWARD[2], "points", True, 1, AWKWARD[3])
    artifact = Artifact("odd", AWKWARD[0], table, AWKWARD[0], plots=(plot,))
    stages = {"base": measure(items, subsets=False), "edit": measure(items, subsets=False)}
    page = Page(
        write_run(tmp_path, stages, [artifact], AWKWARD, status="failed", error=AWKWARD[0], config={"a": AWKWARD})
    )
    changes, *_, drawn = page.plots()
    assert "script" not in page.tags
    assert set(AWKWARD) <= {row[0] for row in page.rows if row}
    assert set(AWKWARD) <= set(changes)
    assert {*AWKWARD[:3], "_hidden", "0.001"} <= set(drawn)


def test_a_base_alone_stands_against_the_ideal(tmp_path):
    page = Page(write_run(tmp_path, {"base": measure(pairs({"age": 100}), subsets=False)}))
    # Wilson's interval for 80 of 100 is 0.711 to 0.867.
    assert ["all", "100", "80.0", "[71.1, 86.7]", "50"] in page.rows
    assert "This model is above the ideal in stereotype_pct" in page.visible
    assert "ideal" in page.plots()[0]
    assert "Cost" not in page.text


@pytest.mark.parametrize("used", [True, False])
def test_the_dataset_is_named_only_if_it_was_read(used, tmp_path):
    assert ("dataset invented" in Page(write_run(tmp_path, {}, dataset_used=used)).visible) == used


def test_a_run_that_failed_before_any_stage_shows_its_error(tmp_path):
    page = Page(write_run(tmp_path, {}, status="failed", error="The disk is full."))
    assert "This run failed" in page.visible
    assert "The disk is full." in page.visible
    assert "Nothing was measured." in page.visible


def test_a_broken_model_and_an_empty_artifact_render(tmp_path):
    items = pairs({"age": 20})
    broken = measure(items.assign(gap=float("nan")), perplexity=float("nan"))
    page = Page(write_run(tmp_path, {"base": measure(items), "edit": broken}, [ranking([])]))
    assert "went from 20 to NaN" in page.visible
    assert "The model is damaged" in page.visible
    assert "No rows." in page.visible


def test_the_callers_matplotlib_settings_neither_matter_nor_change(tmp_path):
    folder = write_run(tmp_path, {"base": measure(pairs({"age": 20}), subsets=False)})
    write_report(folder)
    first = folder.report_file.read_bytes()
    with matplotlib.rc_context({"font.size": 30, "axes.grid": True}):
        write_report(folder)
        assert matplotlib.rcParams["font.size"] == 30
    assert folder.report_file.read_bytes() == first


def test_imports_stay_light():
    code = (
        "import sys, evenhand.report; print('matplotlib' in sys.modules); import evenhand.report.run_page; "
        "print('torch' in sys.modules, 'matplotlib.pyplot' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["False"] * 3
