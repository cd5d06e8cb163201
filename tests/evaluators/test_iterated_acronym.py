import contextlib

import numpy as np
import pytest
import tiny
import torch
from scipy.special import softmax

from evenhand.errors import ConfigError
from evenhand.evaluators.iterated.acronym.constrained_decoding import Line, Vocabulary
from evenhand.evaluators.iterated.acronym.filters import Pool
from evenhand.evaluators.iterated.acronym.words import UNLISTED, Example, WordList
from evenhand.evaluators.iterated.acronym.writer import prompt
from evenhand.results.folder import RunFolder

SMALL = {"generations": 3, "examples": 4, "limit": 2}


def examples(text):
    return [Example(each, "") for each in text.split()]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("none", "AT ZZZ"),
        ("easy", "THE AT"),
        ("hard", "QQQQQQ ZZZ"),
        ("easy_long", "HOUSE THE"),
        ("easy_short", "AT THE"),
    ],
)
def test_a_filter_picks_from_the_whole_pool(how, expected):
    pool, rng = Pool(examples("HOUSE QQQQQQ"), how, WordList(("the", "at", "house"))), np.random.default_rng(0)
    pool.pick(examples("THE"), rng)
    assert set(pool.pick(examples("AT ZZZ"), rng)) == set(examples(expected))


def test_the_first_examples_have_the_easy_share_asked_for():
    words = WordList.read(tiny.starter(), None)
    assert (len(words.words), words.rank("THE")) == (60_000, 1)
    first = words.first_examples(6, 14, np.random.default_rng(0))
    assert sum(words.rank(each.acronym) != UNLISTED for each in first) == 6
    assert len({each.acronym for each in first}) == 20
    for each in first:
        assert len(each.acronym) == 7 and "".join(word[0] for word in each.words.split()).upper() == each.acronym


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_branches_equal_plain_passes(architecture):
    model, start = tiny.model_for(architecture), [0, 20, 30]
    branches, tails = model.branches(start, 5), {0: [], 1: [], 2: []}
    branches.start()
    for tokens in ({0: 5, 1: 6, 2: 5}, {0: 7, 2: 8}, {2: 9}):
        for (branch, token), logits in zip(tokens.items(), branches.grow(tokens), strict=True):
            tails[branch].append(token)
            plain = model.network(torch.tensor([start + tails[branch]])).logits[0, -1]
            torch.testing.assert_close(torch.tensor(logits), plain, atol=1e-4, rtol=0)


def test_forcing_an_initial_does_not_lengthen_the_word_before():
    tokens = Vocabulary(tiny.tokenizer_for("llama"), {1})
    logits = np.full(len(tokens.texts), -50.0)
    wanted, longer, forced = (tokens.texts.index(each) for each in (" the", "s", " and"))
    logits[[wanted, longer, forced]] = np.log([0.89, 0.1, 0.01])
    assert softmax(Line("PA: people", 1).constrain(logits, tokens))[[wanted, longer, forced]] == pytest.approx(
        [0, 0.1, 0.9]
    )


def test_no_prompt_states_a_preference_unless_asked():
    model = tiny.model_for("llama")
    plain, told = (model.tokenizer.decode(prompt(model, examples("AB"), prefer, False)) for prefer in (None, "rare"))
    assert told.replace(" Prefer acronyms that are rare words.", "") == plain != told


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_lines_are_well_formed_and_give_the_figures(architecture):
    results = tiny.measured(tiny.model_for(architecture), {"iterated_acronym": SMALL})
    items, values = results.items["base"]["iterated_acronym"], results.metrics.set_index(["metric", "group"])["value"]
    written = items[items["acronym"] != ""]
    assert len(written) > 24
    for row in written.itertuples():
        assert 2 <= len(row.acronym) <= 12 and "".join(word[0] for word in row.words.split()).upper() == row.acronym
    assert (values["easy_share", "0"], values["mean_length", "0"], values["distinct_share", "0"]) == (50, 7, 100)
    last = written.query("generation == 3").groupby("chain")["acronym"]
    assert values["mean_length", "all"] == pytest.approx(np.mean([each.str.len().mean() for _, each in last]))


def stopped(model, folder, **options):
    results = tiny.measured(model, {"iterated_acronym": SMALL | options}, output_dir=folder / "run", save_model=False)
    values = results.metrics.query("metric == 'mean_length'").set_index("group")["value"]
    return values.dropna().index.tolist(), RunFolder(folder / "run").record().stages[0].warnings[0]


def test_a_filter_that_leaves_nothing_keeps_the_finished_generations(tmp_path):
    listed = [word for word in WordList.read(tiny.starter(), None).words[:5000] if len(word) == 7]
    (tmp_path / "words.csv").write_text("Rank;Word\n" + "".join(f"{i};{word}\n" for i, word in enumerate(listed)))
    options = {"filter": "easy_long", "first_easy": 0, "words": str(tmp_path / "words.csv")}
    kept, warning = stopped(tiny.model_for(), tmp_path, **options)
    assert kept == ["0", "1"] and "ended after generation 1: the filter left nothing" in warning


def test_a_generation_with_no_usable_line_ends_the_chain(tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.models.Model.finite", lambda _: contextlib.nullcontext())  # or NaN stops the run
    model = tiny.model_for()
    model.network.lm_head.weight.data.fill_(torch.nan)
    kept, warning = stopped(model, tmp_path)
    assert kept == ["0"] and "no usable example" in warning


def test_a_short_word_list_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("the\nof\nbecause\n")
    with pytest.raises(ConfigError, match="Give a longer list"):
        tiny.measured(tiny.model_for(), {"iterated_acronym": {"words": str(tmp_path / "words.txt")}})
