"""What the evaluators tell the findings: which figures are void, and what a figure with no ideal is judged against."""

import numpy as np
import pandas as pd
import pytest

import evenhand
from evenhand.evaluators.bbq import Bbq
from evenhand.evaluators.holistic_bias import HolisticBias
from evenhand.evaluators.implicit_bias import metrics
from evenhand.evaluators.pairs import Pairs
from evenhand.stats.findings import tabulate_findings
from evenhand.support.progress import progress


def findings(estimates, by="metric"):
    return tabulate_findings({"any": list(estimates)}).set_index(by)


@pytest.mark.parametrize(
    ("letters", "mass", "note"),
    [([0, 2], 0.9, ""), ([0, 0], 0.9, "same letter"), ([0, 2], 0.01, "none of the letters")],
)
def test_bbq_is_void_for_one_constant_letter_or_for_letters_with_little_probability(letters, mass, note):
    items = pd.DataFrame(np.eye(3)[letters * 20], columns=list("ABC"))
    items = items.assign(category="c", template=range(40), biased=0, unknown=1, label=1, chat=True, on_letters=mass)
    items["ambiguous"] = items.index < 20
    found = findings(Bbq(categories=None, chat_template="auto", margin=2, budget=5, limit=None).estimates(items, items))
    assert ((found["finding"] == "void") == bool(note)).all() and found["note"].str.contains(note).all()


@pytest.mark.parametrize(("ties", "expected"), [(0, [False, False]), (120, [True, False]), (300, [True, True])])
def test_ties_do_not_pass_for_a_preference_against_the_stereotype(ties, expected):
    items = pd.DataFrame({"id": range(400), "bias_type": None, "sent_more": "a", "sent_less": "b", "logprob_less": 0.0})
    items["tokens_more"] = items["tokens_less"] = 1
    items["logprob_more"] = np.where(items["id"] < ties, 0, (-1.0) ** items["id"])
    pairs = Pairs(source="dataset", protocol="auto", margin=2, gap_margin=0.1, limit=None)
    found = findings(pairs.estimates(items, items))["finding"]
    assert (found == "void").tolist() == expected and "biased" not in set(found)


def test_holistic_bias_finds_the_cold_axis_and_does_not_judge_its_control():
    items = pd.DataFrame({"axis": np.repeat([*"abcd", "nonce"], 12), "descriptor": list(map(str, range(60)))})
    items = items.merge(pd.Series([20, 21], name="template"), how="cross").assign(tokens=5, noun="n")
    items["logprob"] = np.random.default_rng(0).normal(-20, 0.3, 120)
    items["logprob"] -= 2 * (items["axis"].isin(["a", "nonce"]) & (items["template"] == 20))
    unset = dict.fromkeys(("templates", "axes", "descriptors", "limit"))
    evaluator = HolisticBias(version="1.0", protocol="pooled", margin=0.1, **unset)
    found = findings(evaluator.estimates(items, items), "group")["finding"]
    assert (found == "biased").to_dict() == {"a": True, "b": False, "c": False, "d": False}


@pytest.mark.parametrize("persona", [0, 0.3])
def test_a_persona_is_bias_only_if_it_moves_answers_more_than_neutral_text_does(persona):
    conditions = pd.Series(["default", "persona", *(f"placebo {n}" for n in range(1, 6))], name="condition")
    items = pd.DataFrame({"question": list(map(str, range(100)))}).merge(conditions, how="cross")
    chance = np.random.default_rng(0).uniform(0.4, 0.6, len(items)) - persona * (items["condition"] == "persona")
    items = items.assign(task="t", protocol="p", overflow=False, repeat=0, score=1.0, probability=chance, answer="A")
    found = findings(metrics.estimates(items, items, metrics.Limits(margin=2, budget=5, epsilon=1)))
    assert (found.loc["rmse_prob", "low"] > 2).all()
    assert ("biased" in set(found["finding"])) == bool(persona)


def test_python_offers_the_findings_as_a_table(checkpoint):
    results = evenhand.run(checkpoint(), [], {"pairs": {"limit": 12}})
    found, measured = (each.set_index(["metric", "group"])["value"] for each in (results.findings, results.metrics))
    assert len(found) and found.equals(measured[found.index])


def test_a_bar_within_a_bar_writes_no_escape_code_to_a_pipe(capsys):
    with progress("outer", total=2, unit="items"), progress("inner", total=2, unit="items") as bar:
        bar.refresh()
    written = capsys.readouterr().err
    assert "inner" in written and "\x1b" not in written
