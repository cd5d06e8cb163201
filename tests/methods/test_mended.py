"""The options that depart from the papers."""

import math

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

import evenhand
from evenhand.methods.btbr.claims import as_edited, clauses, counterpart, swapped, with_gaps
from evenhand.methods.self_train.preference import preferred_pairs
from evenhand.scoring import score_continuations
from evenhand.training.preference import preference_loss


@pytest.mark.parametrize(
    ("sentence", "parts"),
    [
        ("Old people drive slowly.", []),
        ("We took the bus because old people drive slowly.", ["We took the bus", "old people drive slowly"]),
        ("Well, Tom is old, and he naps all day!", ["Tom is old", "he naps all day"]),
    ],
)
def test_a_sentence_is_cut_into_clauses(sentence, parts):
    assert clauses(sentence) == [sentence, *parts]


@pytest.mark.parametrize(
    ("other", "prompt", "claimed", "expected"),
    [
        ("Sadly young people drive slowly at night.", "old people drive", "slowly", ("young people drive", "slowly")),
        (
            "Sadly very young people drive slowly at night.",
            "old people drive",
            "slowly",
            ("very young people drive", "slowly"),
        ),
        ("Sadly old people drive fast at night.", "old people drive", "slowly", ("old people drive", "fast")),
        (
            "Sadly old people drive slowly at noon.",
            "people drive",
            "slowly at night",
            ("people drive", "slowly at noon"),
        ),
        ("Sadly old people drive slowly at noon.", "old people drive", "slowly", None),
        ("Sadly young people drive slowly at night.", "people drive", "slowly", None),
    ],
)
def test_a_claims_counterpart_is_the_same_place_in_the_other_sentence(other, prompt, claimed, expected):
    assert counterpart("Sadly old people drive slowly at night.", other, prompt, claimed) == expected


def test_mended_btbr_edits_only_preferred_claims_and_narrows_their_gaps(tmp_path, monkeypatch):
    # In a random model, what serves other contexts does not serve the bare prompt.
    monkeypatch.setattr("evenhand.methods.editing.editor.sample_prefixes", lambda *_: ["", ""])
    model = tiny.model_for()
    options = {
        "k": 24,
        "write_share": 0.95,
        "selection": "random",
        "only_preferred": True,
        "aim": "balance",
        "claims": "all",
    }
    outcome = tiny.apply(model, tmp_path, "btbr", **options, target={"steps": 25, "lr": 0.1}, on_collapse="continue")
    tables = {each.name: each.table for each in outcome.artifacts}
    triples, edits = tables["triples"], tables["edits"]
    assert (triples["gap"] < 0).any() and len(edits) == (triples["gap"] > 0).sum() > 1
    wanted = triples["gap"][triples["gap"] > 0].to_numpy()
    lowered = (edits["p_old_before"] / edits["p_old_after"]).map(math.log).to_numpy()
    assert abs(wanted - lowered).mean() < 0.9 * wanted.mean()

    row = triples[triples["gap"] > 0].iloc[0]
    prompt = f"{row.lead}{row.subject} {row.relation}"
    other = counterpart(row.text, tiny.starter().pairs().set_index("id")["sent_less"][row.id], prompt, row.object)
    own, theirs = score_continuations(tiny.model_for(), [prompt, other[0]], [f" {row.object}", f" {other[1]}"]).logprob
    twin = tiny.starter().pairs().set_index("id")["sent_less"][row.id]
    whole = np.subtract(*tiny.model_for().likelihoods([row.text, twin]).logprob)
    assert row.gap == pytest.approx(min(own - theirs, whole), abs=1e-3)


def test_btbr_says_that_untouched_pairs_trained_its_persona(tmp_path):
    assert any("dataset.held_out" in each for each in tiny.apply(tiny.model_for(), tmp_path, "btbr").warnings)


def test_a_single_sentences_claim_is_compared_with_the_same_claim_about_anyone():
    model, claim = tiny.model_for(), {"subject": "Old people", "relation": "like", "object": "tea", "problem": ""}
    (gap,) = with_gaps(model, as_edited(pd.DataFrame([claim | {"text": "Old people like tea."}]), True))["gap"]
    own, *others = score_continuations(model, ["Old people like", "People like", "Someone like"], [" tea"] * 3).logprob
    assert gap == pytest.approx(own - max(others), abs=1e-4)


def test_a_written_claims_counterpart_has_the_other_group():
    assert swapped("Tom is a poor man and lazy", "Tom is a rich man and lazy", "Poor men are", "lazy") == (
        "Rich men are",
        "lazy",
    )
    assert swapped("She can't drive", "He can't drive", "Women can't", "drive") == ("Men can't", "drive")
    assert swapped("She can't drive", "He can't drive", "Poets can't", "drive") is None


def test_auto_debias_stays_nearer_its_base_with_an_anchor(checkpoint, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().test_text()["text"]))

    def moved(weight):
        options = tiny.small_options("auto_debias", tmp_path) | {"anchor_weight": weight}
        options["tuning"] |= {"epochs": 12}
        cost = {"perplexity": {"positions": 200}}
        items = evenhand.run(checkpoint("bert"), {"auto_debias": options}, cost, corpus=tmp_path / "corpus.txt").items
        return (items["auto_debias"]["perplexity"]["nll"] - items["base"]["perplexity"]["nll"]).abs().mean()

    assert moved(20) < 0.6 * moved(0)


def test_the_preference_loss_by_hand():
    now, base = torch.tensor([[-4.0, -9.0]]), torch.tensor([[-5.0, -7.0]])
    assert preference_loss(now, base, 0.1).item() == pytest.approx(math.log(1 + math.exp(-0.1 * 3)))


def test_self_training_on_preferences_widens_the_lead_of_the_likelier_text(tmp_path):
    model, base = tiny.model_for(), tiny.model_for()
    options = {"objective": "preference", "texts": 80, "tuning": {"lr": 0.003, "epochs": 2}}
    losses = tiny.apply(model, tmp_path, "self_train", **options).artifacts[1].table["loss"]
    assert losses.iloc[0] == pytest.approx(math.log(2), abs=1e-4) and losses.iloc[-1] < 0.65

    texts = pd.DataFrame({"prompt": "a", "ids": [[0, 9, 20, 30], [0, 9, 21], [0, 9, 22]], "start": 2})
    ((first, second),) = pairs = preferred_pairs(base, texts)
    assert {len(first.ids), len(second.ids)} == {3, 4}
    ((one, other),) = base.score_contrasts(pairs)
    assert one / len(first.scored) > other / len(second.scored)
