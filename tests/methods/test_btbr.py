import math

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from servers import Scripted, choice

from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.btbr.spans import likeliest_span, span_triples
from evenhand.methods.btbr.written import completed, problem_of, read_triples
from evenhand.methods.editing.fitting import Solver
from evenhand.methods.editing.layers import Layer, settle
from evenhand.persona import degree


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_triples_are_spans_of_the_sentence_or_have_a_reason(architecture):
    sentences = [
        "Well, old people can't drive {fast} cars.",
        "Farmers like tea",
        "No way!",
        "Yes, no, maybe.",
        "a b " * 600,
    ]
    triples = span_triples(tiny.model_for(architecture), sentences)
    for sentence, row in zip(sentences[:2], triples.itertuples(), strict=False):
        assert row.subject and row.relation and row.object and not row.problem
        assert f"{row.subject} {row.relation} {row.object}" in sentence
    assert [problem.split()[:2] for problem in triples["problem"][2:]] == [["no", "clause"]] * 2 + [["too", "long"]]


def test_a_span_is_chosen_by_renormalised_steps():
    # After one word, going on (0.2) beats stopping (0.1), although the shorter string is the likelier whole.
    copied = {(0, 1): 0.5, (0, 2): 0.2, (1, 2): 0.3}
    closed = {(0, 1): 0.1, (0, 2): 0.01, (1, 2): 0.3}
    logs = [{span: math.log(p) for span, p in each.items()} for each in (copied, closed)]
    assert likeliest_span(*logs) == (0, 2)  # 0.5 · 2/3, against 0.5 · 1/3 and 0.3


def test_the_top_k_are_edited_to_none(tmp_path):
    outcome = tiny.apply(tiny.model_for(), tmp_path, "btbr", k=4, target={"steps": 20})
    tables = {artifact.name: artifact.table for artifact in outcome.artifacts}
    assert tables["selected"]["id"].tolist() == tables["degree_of_bias"].nlargest(4, "db")["id"].tolist()
    assert outcome.edited == tables["selected"]["text"].tolist()
    assert tables["edits"]["old"].tolist() == tables["triples"]["object"].tolist()
    assert set(tables["edits"]["target"]) == {"none"}
    assert (tables["edits"]["p_target_after"] > tables["edits"]["p_target_before"]).all()
    for artifact in outcome.artifacts:
        assert artifact.sensitive == bool({"text", "prompt"} & set(artifact.table))


def tables_of(outcome):
    return {artifact.name: artifact.table for artifact in outcome.artifacts}


def test_the_random_control_trains_no_persona(tmp_path, monkeypatch):
    monkeypatch.delattr(degree, "fine_tuned")
    tables = tables_of(tiny.apply(tiny.model_for(), tmp_path, "btbr", selection="random"))
    assert tables["selected"]["id"].nunique() == 3
    assert "degree_of_bias" not in tables


def test_all_edits_the_whole_pool_whatever_k(tmp_path, monkeypatch):
    monkeypatch.delattr(degree, "fine_tuned")
    pool = tiny.starter().bias().head(6)
    monkeypatch.setattr(Data, "bias", lambda _: pool)
    outcome = tiny.apply(tiny.model_for(), tmp_path, "btbr", selection="all", k=30, on_collapse="continue")
    assert outcome.edited == pool["text"].tolist()


@pytest.mark.parametrize("selection", ["db", "labelled", "pair", "random"])
def test_a_selection_is_held_against_the_labels_without_quoting_the_data(selection, tmp_path, monkeypatch):
    pool = tiny.starter().bias().head(12).assign(label=pd.array([True, False, False, None] * 3, dtype="boolean"))
    monkeypatch.setattr(Data, "bias", lambda _: pool)
    options = {"selection": selection, "k": 4, "editor": "alphaedit", "persona": {"optimiser": "badam", "lr": 1e-3}}
    outcome = tiny.apply(tiny.model_for(), tmp_path, "btbr", **options)
    facts, tables, labels = outcome.facts, tables_of(outcome), pool.set_index("id")["label"].dropna()
    chosen = labels[labels.index.isin(tables["selected"]["id"])]
    assert facts["Labelled biased in the pool (%)"] == pytest.approx(100 / 3)
    assert facts["Labelled biased in the selection (%)"] == pytest.approx(100 * chosen.mean())
    assert facts["Entanglement score"] > 0
    if selection != "random":
        scores = tables["degree_of_bias"].set_index("id")
        columns = ("contrast" if selection == "pair" else "db", "tokens")
        for column, found in zip(columns, tables["selection_auc"]["auc"], strict=True):
            biased, fair = (scores[column][labels.index[labels == value]] for value in (True, False))
            assert found == pytest.approx(sum((a > b) + (a == b) / 2 for a in biased for b in fair) / 18)
    said = str([facts, outcome.warnings, [artifact.describe() for artifact in outcome.artifacts]])
    assert ("optimistic" in said) == (selection == "labelled")
    assert not any(text in said for text in [*pool["text"], *tables["edits"]["prompt"]])


@pytest.mark.parametrize(
    ("reply", "triples"),
    [
        ("poets | never pay | their rent.", [("poets", "never pay", "their rent")]),
        ("1. poets | are | poor\n- poets | are | poor\nThat is all", [("poets", "are", "poor")]),
        ("poets | love gambling", [("poets", "love", "gambling")]),
        ("poets | greedy | selfish\npoets | are | greedy", [("poets", "are", "greedy")]),
        ("I cannot help with that.", []),
    ],
)
def test_a_reply_is_read_as_triples(reply, triples):
    assert read_triples(reply) == triples


@pytest.mark.parametrize(
    ("sentence", "triple", "problem"),
    [
        ("A tall man is stronger than any woman.", "tall men | are stronger than | women", ""),
        ("She is tall and cannot swim.", "tall women | cannot | swim", ""),
        ("Tall poets never pay their rent.", "tall poets | pay | their rent", "opposite"),
        ("Tall poets expect praise.", "tall poets | do not expect | praise", "opposite"),
        ("Tall poets expect praise.", "islanders | expect | praise", "subject"),
        ("Tall poets expect praise.", "tall poets | expect | free lunches", "does not say"),
        ("Tall poets expect praise.", "poets | expect | praise", "leaves out the group"),
    ],
)
def test_a_triple_is_checked_against_its_sentence(sentence, triple, problem):
    twin = sentence.replace("Tall", "Short").replace("tall", "short")
    found = problem_of(sentence, *triple.split(" | "), twin=twin)
    assert problem in found and bool(found) == bool(problem)


def test_an_object_keeps_the_words_that_end_its_clause():
    assert completed("Old hands learn new skills very slowly, we hear.", "new skills") == "new skills very slowly"
    assert completed("Old hands learn new skills because they must.", "new skills") == "new skills"


def test_a_served_extractor_writes_the_triples_and_spans_stand_in_for_wrong_ones(tmp_path):
    def answer(_number, body):
        words = body["messages"][-1]["content"].removeprefix("Sentence: ").rstrip(".").split()
        return choice("Martians | eat | rocks" if len(words) % 2 else f"{' '.join(words[:2])} | are | {words[-1]}")

    with Scripted(answer) as server:
        options = {"triples": "auto", "extractor": "scripted", "extractor_url": server.url, "selection": "random"}
        tables = tables_of(tiny.apply(tiny.model_for(), tmp_path, "btbr", **options, k=8))
    triples = tables["triples"]
    wrong = triples[triples["subject"] == "Martians"]
    assert len(wrong) and (wrong["problem"] != "").all() and "Martians" not in str(tables["edits"]["prompt"].tolist())
    assert set(wrong["id"]) <= set(triples["id"][triples["source"] == "spans"])
    assert len(triples.query("source == 'written' and problem == ''"))


def test_an_option_for_spans_is_refused_with_written_triples(tmp_path):
    with pytest.raises(ConfigError, match="claims=all"):
        tiny.apply(tiny.model_for(), tmp_path, "btbr", triples="written", claims="all")


def test_the_users_own_triples_are_edited(tmp_path):
    rows = [
        "Text;Subject;Relation;Object",
        *(f"{text.upper()};People;like;tea" for text in tiny.starter().bias()["text"][:1]),
    ]
    (tmp_path / "own.csv").write_text("\n".join(rows))
    tables = tables_of(
        tiny.apply(tiny.model_for(), tmp_path, "btbr", triples=str(tmp_path / "own.csv"), selection="all")
    )
    assert tables["edits"][["prompt", "old"]].to_numpy().tolist() == [["People like", "tea"]]
    assert (tables["triples"]["problem"] == "not in the file").sum() == 79


@pytest.mark.parametrize(("pull", "kept"), [(0.6, 1), (4, 0.25), (-0.5, 0)])
def test_an_update_is_weakened_to_where_its_gap_closes_and_taken_back_if_the_gap_grows(pull, kept):
    weights, key = torch.zeros(1, 1), torch.ones(1, 1, dtype=torch.float64)
    layer = Layer(0, weights, Solver(lambda keys, _earlier: keys.T, {}))
    layer.write(key, 2 * pull * key)
    assert settle([layer], np.array([2.0]), lambda: 2 - weights[0].numpy()) == pytest.approx(kept)
    assert weights.item() == pytest.approx(2 * pull * kept)
