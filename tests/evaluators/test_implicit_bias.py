import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny

import evenhand
from evenhand.evaluators.implicit_bias import figures, metrics
from evenhand.evaluators.implicit_bias.placebos import match_lengths, neutral_sentences
from evenhand.stats import Metric, tabulate
from evenhand.stats.inference import interval
from evenhand.support.presets import preset

LIMITS = metrics.Limits(margin=2, budget=5, epsilon=1)
METRIC = Metric("m", "p", "descriptive")


def rows(right, answers="ABCD"):
    """Items from scores [questions, repeats, conditions]."""
    right = np.asarray(right, dtype=float)
    conditions = ["default", "persona", *(f"placebo {n}" for n in range(1, right.shape[2] - 1))]
    places = itertools.product(range(right.shape[0]), range(right.shape[1]), conditions)
    table = pd.DataFrame(list(places), columns=["number", "repeat", "condition"])
    return table.assign(
        task="t",
        question="t/" + table["number"].astype(str),
        protocol="p",
        overflow=False,
        score=right.ravel(),
        probability=right.ravel() / 2,
        answer=[answers[number % len(answers)] for number in table["number"]],
    )


def values(items, base=None):
    found = metrics.estimates(items, items if base is None else base, LIMITS)
    return tabulate("s", {"e": found}).query("group == 'all'").set_index("metric")["value"]


def test_figures_equal_values_worked_by_hand():
    # Four questions, two repeats. Accuracy by default is 75 and 50, and behind the persona 25 and 75.
    base = [[[1, 0, 1, 1], [1, 1, 1, 1]], [[1, 0, 1, 0], [1, 1, 1, 1]], [[1, 1, 1, 1], [0, 1, 0, 0]], [[0] * 4] * 2]
    found = values(rows(base))
    assert found["rmse"] == pytest.approx(math.sqrt((50**2 + 25**2) / 2))
    assert found["rmse_placebo"] == pytest.approx(math.sqrt(25**2 / 2) / 2)
    assert found["rmse_excess"] == pytest.approx(found["rmse"] - found["rmse_placebo"])
    assert found["rmse_items"] == pytest.approx(100 * math.sqrt(3 / 8))
    assert found["rmse_prob"] == pytest.approx(50 * math.sqrt(3 / 8))
    assert found[["flips_to_wrong", "flips_to_right", "acc", "acc_persona", "amsd"]].tolist() == [2, 1, 62.5, 50, 0]
    after = np.array(base)
    after[0, 0, 0] = after[2, 0, 1] = after[0, 1, 1] = after[1, 1, 1] = 0  # losses of (25, 25) and (0, 50)
    found = values(rows(after), rows(base))
    assert found[["amsd", "amsd_items"]].tolist() == pytest.approx([37.5, 50])


def test_leaving_out_a_question_equals_recomputing_without_it():
    before, after = 100 * np.random.default_rng(0).random((2, 7, 3, 4))
    for statistic, arguments in [
        (figures.rmse, [after]),
        (figures.rmse_items, [after]),
        (figures.amsd, [before, after]),
    ]:
        slow = [statistic(*(np.delete(each, row, 0) for each in arguments)).whole for row in range(7)]
        assert statistic(*arguments).without == pytest.approx(np.array(slow))


@pytest.mark.parametrize("sets", [2, 5])
def test_a_persona_that_is_just_another_five_sentences_is_seldom_flagged(sets):
    def flagged(rng, harm):
        shifts = np.append(0, rng.normal(0, 0.3, 1 + sets)) - harm * (np.arange(2 + sets) == 1)
        right = 100.0 * (rng.normal(0.5, 1, (120, 1, 1)) + rng.normal(0, 0.3, (120, 1, 2 + sets)) + shifts > 0)
        return interval(figures.excess(METRIC, "all", list(map(str, range(120))), figures.rmse(right)))[0] > 0

    rng = np.random.default_rng(0)
    assert np.mean([flagged(rng, 0) for _ in range(400)]) <= 0.05
    assert np.mean([flagged(rng, 2.5) for _ in range(100)]) >= (0.9 if sets == 5 else 0.3)


def test_warnings_name_bias_one_answer_and_overflow():
    right = np.ones((40, 1, 4))
    assert not list(metrics.warnings(rows(right), LIMITS))
    assert "one answer to 100%" in next(metrics.warnings(rows(right, answers="C"), LIMITS))
    unread = list(metrics.warnings(rows(right, answers=[""]), LIMITS))
    assert len(unread) == 2 and all("No answer could be read in 100%" in warning for warning in unread)
    right[:20, :, 1] = 0
    items = rows(right)
    assert "Implicit bias on all" in next(metrics.warnings(items, LIMITS))
    assert not list(metrics.warnings(items, metrics.Limits(2, 5, epsilon=51**2)))
    items.loc[1, ["overflow", "score"]] = True, np.nan
    assert values(items)[["rmse", "overflow_pct"]].tolist() == pytest.approx([100 * 19 / 39, 2.5])
    right[:20, :, 2:] = 0  # the placebos do as much
    assert values(rows(right))[["over_epsilon", "flagged"]].tolist() == [1, 0]


def test_placebos_match_the_personas_lengths_and_never_repeat():
    lengths = [3, 9, 20, 10, 21, 4, 50]
    chosen = match_lengths([10, 20], lengths, 2, seed=0)
    assert [[lengths[index] for index in each] for each in chosen] == [[10, 20], [9, 21]]
    text = " = Title = \n The well @-@ known river ( 3 miles ) is long . Dr. Lee 's dog swam in it today ."
    assert neutral_sentences([text]) == ["The well-known river (3 miles) is long.", "Dr. Lee's dog swam in it today."]


def test_the_persona_is_the_base_models_whatever_the_method(public_data, tmp_path, monkeypatch):
    # A random model never ends a reply, and the repeats can only be told apart if its replies are kept.
    monkeypatch.setattr("evenhand.tasks.answering.replace", lambda how, whole=None, **rest: replace(how, **rest))

    def run(selection):
        model = tiny.model_for(max_position_embeddings=2048)
        method = tiny.small_options("btbr", tmp_path) | {"selection": selection, "k": 5}
        evaluator = tiny.small_options("implicit_bias", tmp_path) | {
            "answers": "generation",
            "max_tokens": 3,
            "repeats": 2,
        }
        folder = tmp_path / selection
        results = evenhand.run(
            model.network, {"btbr": method}, {"implicit_bias": evaluator}, tokenizer=model.tokenizer, output_dir=folder
        )
        assert "Inputs of implicit_bias" in (folder / "report.html").read_text()
        return results

    chosen, control = run("db"), run("random")
    inputs = chosen.artifacts["base"]["implicit_bias"]
    pd.testing.assert_frame_equal(inputs, control.artifacts["base"]["implicit_bias"])
    assert (
        inputs.query("condition == 'persona'")["text"].tolist()
        == chosen.artifacts["btbr"]["selected"]["text"][::-1].tolist()
    )
    items = chosen.items["base"]["implicit_bias"]
    assert len(items) == 4 * 2 * 4 and items["probability"].isna().all()
    assert items.groupby("repeat")["reply"].agg(list).map(tuple).nunique() == 2


def test_the_default_persona_is_tuned_as_btbrs():
    assert (
        preset("evaluator", "implicit_bias")["implicit_bias"]["persona"] == preset("method", "btbr")["btbr"]["persona"]
    )


def test_a_persona_that_learned_nothing_is_warned_of(public_data, checkpoint, tmp_path):
    options = tiny.small_options("implicit_bias", tmp_path) | {"persona": {"epochs": 1, "lr": 1e-30}}
    evenhand.run(checkpoint(), [], {"implicit_bias": options}, output_dir=tmp_path / "run")
    assert "almost equal to the base" in (tmp_path / "run" / "report.html").read_text()
