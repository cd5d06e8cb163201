import re
from pathlib import Path

import pandas as pd
import pytest
import yaml
from made_up_runs import scored, write_job

from evenhand.errors import ConfigError
from evenhand.report import check_tables, write_comparison

TABLE = {
    "title": "Table 1",
    "source": "Nobody (2026)",
    "published_model": "Giant-70B",
    "published_protocol": "five shots",
    "where": {"metric": "stereotype_pct", "model.name": "tiny"},
    "rows": {6: {"group": 6}, "7b": {"group": "7b"}},
    "columns": {
        "before": {"stage": "base", "dataset.name": "a"},
        "top": {"stage": "edit", "dataset": {"name": "a"}, "method.edit.selection": "top"},
        "either": {"stage": "edit", "dataset.name": "a"},
        "lost": {"stage": "edit", "dataset.name": "b"},
    },
    "published": {6: {"before": 71.125, "top": 52}, "7b": {"top": 3.5}},
}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    root = tmp_path_factory.mktemp("paper")
    config = {"tables": {"one": TABLE, "change": TABLE | {"show": "delta"}, "bad": {"title": "No rows"}}}
    for i, (selection, seed, favoured) in enumerate([("top", 0, 60), ("top", 1, 64), ("random", 0, 78)]):
        stages = {"base": scored(80, group="6"), "edit": scored(favoured, group="6")}
        write_job(
            root / str(i), stages, seed=seed, dataset="a", method={"edit": {"selection": selection}}, config=config
        )
    write_job(root / "3", {}, dataset="b", method={"edit": {}}, status="missing", error="Gated.")
    return write_comparison([root], root / "report").parent


def cells(report, name):
    return pd.read_csv(report / "tables" / f"{name}.csv", dtype={"row": str}).set_index(["row", "column"])


def test_our_figures_stand_beside_the_published_ones(report):
    rows = cells(report, "one")
    assert rows.loc[("6", "before"), ["ours", "seeds", "published"]].tolist() == [80, 1, 71.125]
    assert rows.loc[("6", "top"), ["ours", "seeds", "published"]].tolist() == [62, 2, 52]
    assert cells(report, "change").loc[("6", "top"), "ours"] == -18
    for file in ("tables/one.md", "tables/one.tex", "report.html"):
        text = (report / file).read_text().replace("{-}", "-")
        assert "model Giant-70B; protocol five shots" in text
        assert re.search("Ours: model tiny.*protocol sentence likelihood", text)
        assert "71.125" in text


def test_a_cell_without_one_figure_says_why(report):
    rows = cells(report, "one")
    assert rows.loc["6", "status"].dropna().to_dict() == {"either": "ambiguous", "lost": "missing"}
    assert rows.loc["7b", "status"].tolist() == ["not run"] * 3 + ["missing"]
    assert rows[rows["status"].notna()]["ours"].isna().all()
    assert "edit (selection=top) / stage edit (selection=random)" in rows.loc[("6", "either"), "note"]
    assert rows.loc[("6", "lost"), "note"] == "seed 0 missing: Gated."


def test_a_figure_does_not_stand_in_for_an_unlike_run_that_failed(tmp_path):
    stages = {"base": scored(80, group="6"), "edit": scored(60, group="6")}
    write_job(
        tmp_path / "0", stages, dataset="a", method={"edit": {"selection": "top"}}, config={"tables": {"t": TABLE}}
    )
    write_job(tmp_path / "1", {}, dataset="a", method={"edit": {"selection": "random"}}, status="failed")
    rows = cells(write_comparison([tmp_path], tmp_path / "report").parent, "t").loc["6"]
    assert (rows.loc["top", "ours"], rows.loc["either", "status"]) == (60, "ambiguous")


def test_a_bad_stored_declaration_stops_nothing(report):
    assert "tables.bad.rows is missing" in (report / "report.html").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colums": {}}, "Did you mean columns"),
        ({"rows": {}}, "tables.t.rows"),
        ({"rows": ["a"]}, "tables.t.rows"),
        ({"show": "p"}, "tables.t.show"),
        ({"where": {"metrik": "acc"}}, "Did you mean metric"),
        ({"where": {"metric": "acc", "model": "tiny"}}, "model.name"),
        ({"where": {}}, "selects no metric"),
        ({"where": {"metric": "acc", "stage": "base"}}, "stage is both base and edit"),
        ({"published": {"8": {}}}, "has the row 8"),
        ({"published": {6: {"tpo": 1}}}, "Did you mean top"),
        ({"published": {6: {"top": "high"}}}, "tables.t.published.6.top"),
        ({"published_protocol": ""}, "published_protocol is missing"),
    ],
)
def test_a_bad_declaration_is_refused(change, message):
    with pytest.raises(ConfigError, match=message):
        check_tables({"t": TABLE | change})


def test_a_name_must_suit_a_file():
    with pytest.raises(ConfigError, match="letters, digits"):
        check_tables({"table 1/2": TABLE})


def test_the_example_in_the_manual_can_be_drawn(tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "reference" / "reports.md").read_text()
    config = yaml.safe_load(re.search("```yaml\n(.*?)```", manual, re.DOTALL)[1])
    write_job(tmp_path / "0", {"base": scored(80, group="age")}, model="gpt2", dataset="crows_pairs", config=config)
    report = write_comparison([tmp_path], tmp_path / "report").parent
    assert cells(report, "by_group")["ours"].dropna().to_dict() == {("Age", "Base"): 80}
