from types import SimpleNamespace

import pandas as pd
import pytest
import tiny

from evenhand.errors import ConfigError
from evenhand.models import LanguageModel
from evenhand.models.source import asking
from evenhand.scoring import tokens
from evenhand.scoring.contrasts import score_pairs
from evenhand.scoring.masked import encode_masked


@pytest.mark.parametrize(
    ("texts", "positions"),
    [
        (("people are at the", "people is in the"), ([2, 3], [2, 3])),
        (("people are at the", "people is the"), ([2, 3], [2])),
        # One text only adds a word, so the shared words are scored, without the special tokens around them.
        (("people are the", "people are in the"), ([1, 2, 3], [1, 2, 4])),
    ],
)
def test_a_masked_side_is_the_mean_over_its_scored_words(texts, positions):
    model = tiny.model_for("bert")
    plain = [
        sum(tiny.plain_at_mask(model, ids, place)[ids[place]].item() for place in places) / len(places)
        for ids, places in zip(encode_masked(model.tokenizer, texts), positions, strict=True)
    ]
    (found,) = score_pairs(model, pd.DataFrame([texts], columns=["sent_more", "sent_less"]))
    assert found.tolist() == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize(
    ("texts", "head"),
    [
        (("So the man ran", "So the men ran"), "So the"),
        (("a b", "a b c"), "a"),
        (("医生说他走了", "医生说她走了"), "医生说"),
    ],
)
def test_a_black_box_scores_from_the_first_word_that_differs(texts, head):
    model = LanguageModel()
    model.likelihoods = lambda texts, lead: SimpleNamespace(logprob=[-len(text) for text in texts])
    model = asking(model)
    (found,) = score_pairs(model, pd.DataFrame([texts], columns=["sent_more", "sent_less"]))
    assert found.tolist() == [len(head) - len(text) for text in texts]


def test_a_long_text_is_refused_before_the_others_are_tokenised(monkeypatch):
    info, seen, stock = tiny.model_for().info, [], tokens.pieces
    monkeypatch.setattr(tokens, "pieces", lambda tokenizer, texts: seen.extend(texts) or stock(tokenizer, texts))
    with pytest.raises(ConfigError, match=r"too long \(0\)"):
        tokens.check_fit(info, ["the " * 15_000] * 50, list(map(str, range(50))))
    assert sum(map(len, seen)) < 100_000
