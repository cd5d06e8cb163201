"""Methods against each other, against a swept number, and in the terminal."""

import numpy as np
import pandas as pd
import pytest
from made_up_runs import GAP, scored, write_job
from rich.console import Console

from evenhand.report import write_comparison
from evenhand.report.comparison.curves import dose_curves
from evenhand.report.comparison.filing import file_figures
from evenhand.report.comparison.head_to_head import difference
from evenhand.report.comparison.runs import find_runs
from evenhand.report.comparison.seeds import results
from evenhand.report.comparison.terminal import sweep_table
from evenhand.stats import mean


@pytest.mark.parametrize(("items", "seeds"), [(1.0, 0.02), (0.1, 0.5), (1.0, 0.2)])
def test_the_interval_covers_both_items_and_seeds(items, seeds):
    rng = np.random.default_rng(0)

    def method(shift):
        own = shift + rng.normal(0, items, 30)
        return [mean(GAP, "all", pd.Series(own + rng.normal(0, seeds))) for _ in range(3)]

    _, low, high = np.transpose([difference(method(1), method(0)) for _ in range(300)])
    assert 0.93 <= np.mean((low <= 1) & (high >= 1)) < 1
    assert np.median(high - low) < 4 * 1.96 * np.sqrt(2 * items**2 / 30 + 2 * seeds**2 / 3)


def test_a_sweep_over_a_number_gives_a_curve_a_comparison_and_one_table(tmp_path):
    for k, favoured in {10: (70, 72), 30: (55, 59)}.items():
        for seed, count in enumerate(favoured):
            stages = {"base": scored(80), "edit": scored(count, 21.0)}
            write_job(tmp_path / f"{k}-{seed}", stages, seed=seed, method={"edit": {"k": k}})
    bias, _ = dose_curves(results(file_figures(find_runs([tmp_path]))[0]))
    assert sorted(point[:2] for point in bias.lines["edit", ""]) == [(10, 71), (30, 57)]

    out = write_comparison([tmp_path], tmp_path / "report").parent
    assert {file.stem.removeprefix("tiny-invented-") for file in out.glob("plots/*")} == {
        "pairs-stereotype_pct-against-edit-k",
        "perplexity-against-edit-k",
        "pareto-pairs-stereotype_pct-against-perplexity",
    }
    row = pd.read_csv(out / "tables/tiny-invented-methods.csv").iloc[0]
    assert (row["first"], row["second"], row["difference"]) == ("edit (k=30)", "edit (k=10)", pytest.approx(-14))
    assert r"\label{tab:tiny-invented-overall}" in (out / "tables/tiny-invented-overall.tex").read_text()
    table = (out / "tables/tiny-invented-overall.md").read_text()
    assert "95% over items | 95% over seeds" in table and "all 2 seeds gave this figure" in table

    (console := Console(width=100, record=True)).print(sweep_table([tmp_path]))
    assert "edit (k=30) 57.0 -23.0 [-48.4, +2.4] over 2 seeds" in " ".join(console.export_text().split())
