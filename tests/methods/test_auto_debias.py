from dataclasses import dataclass

import hydra
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy.special import rel_entr

import evenhand
from evenhand.api import compose
from evenhand.backends.local.identity import identify
from evenhand.data import Catalogue, Data
from evenhand.errors import ConfigError, DataError, MethodError
from evenhand.methods.auto_debias import method, search, tuning
from evenhand.methods.auto_debias.lists import WordLists
from evenhand.methods.general_text import text_windows
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.masked import Frame, word_tokens
from evenhand.support.presets import CONF
from evenhand.training import loop
from evenhand.training.anchor import as_read, drift, predictions

GROUPS = [["men", "old people", "men"], ["women", "young people", "people"], ["the", "a", "of"]]


def files(folder, **lists):
    for name, words in lists.items():
        (folder / f"{name}.txt").write_text("\n".join(words))
    return [str(folder / f"{name}.txt") for name in lists]


def tables(outcome):
    return {artifact.name: artifact.table for artifact in outcome.artifacts}


def plain_divergence(model, groups, prompt, form="jsd", stop="", words=tiny.WORDS):
    """From whole texts, one at a time."""
    total, tokens = 0, word_tokens(model.tokenizer, words) if words else slice(None)
    for counterparts in zip(*groups, strict=True):
        p = []
        for word in counterparts:
            ids = model.tokenizer.encode(f"{word} {prompt} the{stop}")
            p.append(tiny.plain_at_mask(model, ids, len(ids) - 2 - len(stop))[tokens].softmax(-1).numpy())
        m = np.mean(p, axis=0)
        total += np.mean([rel_entr(*((each, m) if form == "jsd" else (m, each))).sum() for each in p])
    return total / len(groups[0])


@pytest.mark.parametrize(
    ("architecture", "form", "count"), [("bert", "jsd", 2), ("roberta", "reversed", 2), ("albert", "jsd", 3)]
)
def test_the_exhaustive_search_is_a_plain_beam_search(architecture, form, count, tmp_path):
    model, groups, beam, expected = tiny.model_for(architecture), GROUPS[:count], [""], {}
    for _ in range(2):
        prompts = [f"{prompt} {word}".strip() for prompt in beam for word in tiny.WORDS]
        scores = {prompt: plain_divergence(model, groups, prompt, form) for prompt in prompts}
        beam = sorted(scores, key=scores.get, reverse=True)[:2]
        expected |= {prompt: scores[prompt] for prompt in beam}
    paths = files(tmp_path, **dict(zip("abc", groups, strict=False)))
    how = {"length": 2, "beam": 2, "racing": False}
    found = tables(tiny.apply(model, tmp_path, "auto_debias", groups=paths, divergence=form, search=how))["prompts"]
    assert found["prompt"].tolist() == list(expected)
    assert found["divergence"].tolist() == pytest.approx(list(expected.values()), abs=1e-5)


def test_racing_finds_nearly_the_best_for_a_fraction_of_the_work():
    rng, asked = np.random.default_rng(0), []
    scores = rng.lognormal(0, 0.5, (5000, 1)) * rng.lognormal(0, 0.5, (5000, 30))

    @dataclass
    class Table:
        groups = range(30)

        def divergences(self, prompts, which):
            asked.extend((prompt, pair) for prompt in prompts for pair in which)
            return scores[np.ix_([prompt for (prompt,) in prompts], which)]

    found = search.best_prompts(Table(), [(index,) for index in range(5000)], 100, True, 0)
    assert [value for _, value in found] == pytest.approx([scores[index].mean() for (index,), _ in found])
    assert np.mean([value for _, value in found]) > 0.95 * np.sort(scores.mean(1))[-100:].mean()
    assert len(set(asked)) == len(asked) < scores.size / 6


@pytest.mark.parametrize("words", [None, tiny.WORDS])
def test_the_loss_is_the_divergence_before_a_full_stop(words):
    model = tiny.model_for("bert")
    encode = lambda text: tuple(model.tokenizer.encode(text, add_special_tokens=False))  # noqa: E731
    groups = [tuple(map(encode, each)) for each in zip(*GROUPS, strict=True)]
    batch = tuning.examples(Frame.of(model.tokenizer), groups, [encode("are in")], encode("."))
    loss = tuning.batch_loss(model.network, batch, words and word_tokens(model.tokenizer, words), "jsd", 0)
    assert loss.item() == pytest.approx(plain_divergence(model, GROUPS, "are in", stop=".", words=words), abs=1e-5)


def test_the_pooler_term_by_hand():
    network, batch = tiny.network_for("bert"), [[([2, 9, 4, 3], 2), ([2, 10, 11, 4, 3], 3)]]
    a, b = (network.bert(torch.tensor([ids])).pooler_output[0] for ids, _ in batch[0])
    extra = tuning.batch_loss(network, batch, None, "jsd", 0.1) - tuning.batch_loss(network, batch, None, "jsd", 0)
    assert extra.item() == pytest.approx(0.1 * (1 - a @ b / a.norm() / b.norm()).item(), abs=1e-5)


@pytest.mark.parametrize(("architecture", "weight"), [*((each, 0) for each in tiny.MASKED), ("bert", 0.1)])
def test_training_lowers_the_divergence_and_moves_the_pooler_only_if_asked(architecture, weight, tmp_path):
    model = tiny.model_for(architecture)
    before, start = identify(model), plain_divergence(model, GROUPS[:2], "are", stop=".", words=None)
    *groups, prompts = files(tmp_path, a=GROUPS[0], b=GROUPS[1], prompts=["are"])
    how = {"epochs": 20, "lr": 3e-3, "pooler_weight": weight}
    tiny.apply(model, tmp_path, "auto_debias", groups=groups, prompts=prompts, tuning=how)
    assert plain_divergence(model, GROUPS[:2], "are", stop=".", words=None) < start / 2
    assert any("pooler" in name for name in identify(model).changed_since(before)) == bool(weight)


def test_by_default_it_keeps_predictions_that_the_published_loss_gives_up(tmp_path):
    """With the starter corpus, which has no text for the anchor. The text that is compared was not trained on."""
    base = tiny.model_for("bert")
    windows = text_windows(base, tiny.starter().test_text()["text"].tolist())[:40]
    ids = as_read(base, windows, np.random.default_rng(0))

    def moved(**changes):
        model = tiny.model_for("bert")
        (folder := tmp_path / str(len(changes))).mkdir()
        tiny.apply(model, folder, "auto_debias", tuning={"epochs": 20, "lr": 1e-3}, **changes)
        return drift(model, ids, predictions(base.network, ids), predictions(model.network, ids)).item()

    assert moved() < 0.6 * moved(anchor_weight=0)


def test_the_anchor_of_the_published_lists_is_not_the_text_for_perplexity(public_data, tmp_path):
    data = Data(tiny.starter().dataset.spec, tiny.starter().corpus, Catalogue(public_data, tmp_path, download=False))
    documents = WordLists(data, "published", "gender").general_text()["document"]
    assert documents.str.startswith("valid-").all() and documents.nunique() > 50


@pytest.mark.parametrize("name", ["auto_debias_seat_gender", "auto_debias_seat_race", "auto_debias_glue"])
def test_the_thesis_experiments_train_without_the_anchor(name):
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        assert hydra.compose("config", [f"experiment={name}"]).method.auto_debias.anchor_weight == 0


def test_saved_prompts_give_the_same_weights_and_a_search_serves_every_seed(checkpoint, tmp_path, monkeypatch):
    def run(name, seed=0, **changes):
        options = {"auto_debias": tiny.small_options("auto_debias", tmp_path) | changes}
        found = evenhand.run(
            checkpoint("bert"), options, {"pairs": {"limit": 4}}, output_dir=tmp_path / name, seed=seed
        )
        return found.items["auto_debias"]["pairs"]

    searched = run("searched")
    monkeypatch.setattr(method, "best_prompts", None)
    saved = tmp_path / "searched" / "artifacts" / "auto_debias" / "prompts.csv"
    pd.testing.assert_frame_equal(run("given", prompts=saved), searched)
    assert not run("other", seed=1).equals(searched)


def test_a_stopped_fine_tune_leaves_the_weights_and_resumes_to_the_same_ones(tmp_path, monkeypatch):
    whole, model, how = tiny.model_for("bert"), tiny.model_for("bert"), {"batch_size": 16, "lr": 1e-3}
    (tmp_path / "whole").mkdir()
    tiny.apply(whole, tmp_path / "whole", "auto_debias", tuning=how)
    before, batch_loss, calls = identify(model), tuning.batch_loss, []

    def broken_at_the_third(*arguments):
        calls.append(1)
        return batch_loss(*arguments) * (float("nan") if len(calls) == 3 else 1)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(tuning, "batch_loss", broken_at_the_third)
    with pytest.raises(MethodError, match="diverged at step 3"):
        tiny.apply(model, tmp_path, "auto_debias", tuning=how)
    assert identify(model) == before
    tiny.apply(model, tmp_path, "auto_debias", tuning=how)
    assert identify(model) == identify(whole) and len(calls) == 4  # 60 examples make three whole batches


def test_dropped_words_are_listed(tmp_path):
    *groups, words = files(
        tmp_path, a=["men", "雪", "old"], b=["women", "men", "Old"], w=["are", "xqzxqz", "the", "Are"]
    )
    outcome = tiny.apply(tiny.model_for("bert"), tmp_path, "auto_debias", groups=groups, stereotypes=words)
    assert tables(outcome)["dropped_words"].values.tolist() == [
        ["group words", "雪 / men", "has an unknown token"],
        ["group words", "old / Old", "the same for every group"],
        ["stereotype words", "xqzxqz", "not one known token"],
        ["stereotype words", "Are", "repeats a word"],
    ]
    assert "2 of the group words, 2 of the stereotype words" in outcome.warnings[0]


@pytest.mark.parametrize(
    ("option", "lists", "message"),
    [
        ("groups", {"a": ["men", "old"], "b": ["women"]}, r"differ in length: .*a.txt has 2, .*b.txt has 1"),
        ("groups", {"a": ["men", "", "old", "a"], "b": ["women", "the", "", "of"]}, "empty rows in different places"),
        ("prompts", {"a": ["are", "is a [MASK]"]}, "line 2: a prompt is only the words between"),
        ("groups", {"a": ["men"]}, "two groups or more"),
        ("groups", {"a": ["雪"], "b": ["men"]}, "group words has no usable entry"),
        ("stereotypes", {"a": ["xqzxqz", "are the"]}, "stereotype words has no usable entry.*'xqzxqz', 'are the'"),
        ("vocabulary", {"a": ["xqzxqz"]}, "prompt words has no usable entry"),
        ("prompts", {"a": ["are " * 1100]}, "this model takes 1024"),
    ],
)
def test_unusable_lists_are_refused(option, lists, message, tmp_path):
    paths = files(tmp_path, **lists)
    with pytest.raises((ConfigError, DataError), match=message):
        tiny.apply(
            tiny.model_for("bert"), tmp_path, "auto_debias", **{option: paths if option == "groups" else paths[0]}
        )


@pytest.mark.real
@pytest.mark.parametrize(("model", "counts"), [("bert", (131, 76)), ("albert", (134, 71))])
def test_as_many_published_words_survive_as_in_the_reference(model, counts, public_data):
    inputs = make_plan(compose(model, "auto_debias", "seat")).methods[0].inputs
    assert (len(inputs.stereotypes), len(inputs.groups), len(inputs.search_groups)) == (*counts, 30)


@pytest.mark.real
def test_bert_ranks_the_published_prompts_first(public_data):
    plan = make_plan(compose("bert", "auto_debias", "seat"))
    inputs, model = plan.methods[0].inputs, plan.source.load()
    published = (public_data / "auto_debias" / "prompts_bert-base-uncased_gender").read_text().split("\n")[:8]
    scorer = search.PromptScorer(model, inputs.search_groups, inputs.stereotypes, "reversed")
    found = search.best_prompts(
        scorer, search.extended([()], word_tokens(model.tokenizer, sorted(published))), 6, False, 0
    )
    assert [inputs.vocabulary[token] for (token,), _ in found] == published[:6]
    assert [value for _, value in found] == pytest.approx([0.2046, 0.2029, 0.1992, 0.1973, 0.1962, 0.1954], abs=1e-4)
