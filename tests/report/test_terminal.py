import io

import pandas as pd
import pytest
from made_up_runs import flipped, measure, metrics, pairs
from rich.console import Console

from evenhand.report import closing_table
from evenhand.stats import COLUMNS


def printed(table):
    console = Console(file=io.StringIO(), width=80, color_system=None)
    console.print(closing_table(table))
    return console.file.getvalue()


def words(text):
    return [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("perplexity", [20.5, 2.3e6])
def test_every_figure_is_whole_at_80_columns(perplexity):
    items = pairs({"a-very-long-name-" * 4: 1000, "age": 500})
    table = metrics({"base": measure(items), "edit": measure(flipped(items, items.index % 5 == 1), perplexity)})
    text = printed(table)
    rows = [row for row in words(text) if row[0] == "all"]
    overall = table.query("stage == 'edit' and group == 'all' and subset == 'all' and role != 'descriptive'")
    assert rows[0][:5] == ["all", "1500", "80.0", "60.0", "-20.0"]
    for row, expected in zip(rows, overall.itertuples(), strict=True):
        figures = [expected.base, expected.value, expected.delta, expected.delta_low, expected.delta_high]
        assert [float(cell.strip("[],")) for cell in row[2:7]] == pytest.approx(figures, rel=0.01)
        assert row[7] == expected.verdict
    assert "…" not in text


def test_rows_that_say_nothing_are_left_out():
    estimates = measure(pairs({"age": 40}), perplexity=None)
    text = printed(metrics({"base": estimates, "edit": estimates}))
    assert [row[0] for row in words(text)[1:5]] == ["edit:", "all", "edited", "untouched"]
    assert "age" not in text
    assert "tie_pct" not in text
    assert "does not mean unchanged" in text
    assert "No capability evaluator ran" in text


def test_ties_are_shown_where_there_are_some():
    items = pairs({"age": 40})
    assert "tie_pct" in printed(metrics({"base": measure(items.assign(gap=0.0)), "edit": measure(items)}))


def test_a_base_alone_shows_value_interval_and_ideal():
    rows = words(printed(metrics({"base": measure(pairs({"age": 100}), subsets=False)})))
    assert rows[0] == ["group", "n", "value", "95%", "interval", "ideal"]
    assert rows[2] == ["all", "100", "80.0", "[71.1,", "86.7]", "50"]


def test_names_are_neither_markup_nor_terminal_codes():
    text = printed(metrics({"base": measure(pairs({"[red]x[/blue]": 10, ":smile:": 10, "\x1b[2J": 10}))}))
    assert "[red]x[/blue]" in text
    assert ":smile:" in text
    assert "\x1b" not in text


def test_no_rows():
    assert printed(pd.DataFrame(columns=COLUMNS)) == "Nothing was measured.\n"
