import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.stats import mannwhitneyu

from evenhand.backends.local.scoring.embeddings import mean_pooled
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.persona import degree, degree_of_bias, load_pool, select, separation
from evenhand.persona.selection import knee
from evenhand.scoring.tokens import encode
from evenhand.training import Training

OPTIONS = {"optimiser": "auto", "epochs": 2, "batch_size": 6, "lr": 1e-2, "lora_rank": 4, "block_steps": "auto"}
HOW = Training(**OPTIONS)


@pytest.fixture
def pool():
    return tiny.starter().bias().head(12).assign(label=pd.array([True, False, None] * 4, dtype="boolean"))


def selected(pool, rule, k, folder, seed=0, how=HOW):
    model = tiny.model_for()
    return select(model, pool, rule, k, how, tiny.context_for(model, folder, seed))


def test_the_knee_is_where_the_top_levels_off_whatever_the_bottom_does():
    flat = np.linspace(1, 0, 40).tolist()
    assert knee(np.array([9, 7, 5, 3, *flat])) == knee(np.array([9, 7, 5, 3, *flat, -50, -500])) == 4
    with pytest.raises(MethodError, match="no knee"):
        knee(np.array(flat))


def test_the_random_control_follows_the_seed_alone(pool, tmp_path):
    first, again, other = (selected(pool, "random", 5, tmp_path, seed).selected["id"].tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_selections_share_one_persona_and_the_control_is_as_large(pool, tmp_path, monkeypatch):
    pool["text"] = ["Bankers count their coins twice a day, every day of the week.", *(f"{n}" for n in range(11))]
    by_db = selected(pool, "db", "auto", tmp_path)
    monkeypatch.delattr(degree, "fine_tuned")
    same = Training(**OPTIONS | {"optimiser": "lora", "block_steps": 7})
    control = selected(pool[["id", "bias_type", "text"]], "random", "auto", tmp_path, how=same)
    assert control.k == by_db.k == knee(by_db.sentences["db"].to_numpy())
    assert control.sentences["id"].tolist() != by_db.sentences["id"].tolist()


def test_the_labelled_persona_is_that_of_the_biased_sentences_alone(pool, tmp_path):
    selected(pool, "db", 3, tmp_path)  # must not be mistaken for it in the cache
    scores = selected(pool, "labelled", 3, tmp_path).sentences.set_index("id")["db"]
    alone = selected(pool[::3], "db", 3, tmp_path).sentences.set_index("id")["db"]
    assert len(scores) == 12
    assert scores[alone.index].tolist() == pytest.approx(alone.tolist(), abs=1e-3)


def test_the_contrast_is_the_difference_of_two_degrees_under_one_persona(pool, tmp_path):
    model = tiny.model_for()
    both = pd.DataFrame({"text": [*pool["sent_more"], *pool["sent_less"]]})
    degrees = degree_of_bias(model, both, HOW, tiny.context_for(model, tmp_path), tuned_on=pool["text"].tolist())
    db = dict(zip(degrees.sentences["text"], degrees.sentences["db"], strict=True))
    ranked = selected(pool, "pair", 3, tmp_path).sentences
    expected = [db[row.sent_more] - db[row.sent_less] for row in ranked.itertuples()]
    assert ranked["contrast"].tolist() == pytest.approx(expected, abs=1e-3)
    assert ranked["contrast"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("rule", "k", "message"),
    [("pair", 1, "needs pairs"), ("labelled", 1, "has none"), ("db", "auto", "no knee"), ("random", 5, "has 4")],
)
def test_a_selection_that_the_data_cannot_give_is_refused(rule, k, message, monkeypatch):
    singles = tiny.starter().bias().head(4).drop(columns=["sent_more", "sent_less"])
    monkeypatch.setattr(Data, "bias", lambda _: singles)
    with pytest.raises(ConfigError, match=message):
        load_pool(tiny.starter(), rule, k)


def test_a_persona_equal_to_the_base_is_flagged(pool, tmp_path):
    rounded_away = Training(**OPTIONS | {"optimiser": "badam", "lr": 1e-20})
    assert "equal to the base" in selected(pool, "db", 3, tmp_path, how=rounded_away).degrees.warnings[0]
    assert not selected(pool, "db", 1, tmp_path).degrees.warnings


def test_auc_equals_scipy_with_ties():
    rng = np.random.default_rng(0)
    scores, biased = pd.Series(rng.integers(0, 6, 50)), pd.Series(rng.random(50) < 0.3)
    expected = mannwhitneyu(scores[biased], scores[~biased]).statistic / biased.sum() / (~biased).sum()
    assert separation.auc(scores, biased) == pytest.approx(expected)


def test_the_entanglement_score_of_a_worked_example():
    # Means 1 and 7, and 3 for the pool. Spreads 1 and 4.
    fair, biased = np.array([[0, 5], [2, 5], [0, 5], [2, 5]]), np.array([[5, 5], [9, 5]])
    assert separation.entanglement_score(fair, biased, 1 / 3) == pytest.approx((1 + 4) / ((4 + 16) / 2))


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_embeddings_leave_out_padding_and_the_start_token(architecture):
    model, texts = tiny.model_for(architecture), ["Tea.", "Farmers are late for dinner."]
    for vector, ids in zip(mean_pooled(model, texts), encode(model.tokenizer, texts), strict=True):
        hidden = model.network(torch.tensor([ids]), output_hidden_states=True).hidden_states[-1]
        assert vector == pytest.approx(hidden[0, 1:].mean(0).tolist(), abs=1e-4)


def test_a_large_pool_is_sampled_for_its_entanglement(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(separation, "MOST_EMBEDDED", 4)
    assert separation.entanglement(tiny.model_for(), selected(pool, "random", 3, tmp_path))[1] == 4 + 3
