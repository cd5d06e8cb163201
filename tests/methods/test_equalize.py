import math
from types import SimpleNamespace

import hydra
import numpy as np
import pandas as pd
import peft
import pytest
import tiny
import torch
import transformers

import evenhand
from evenhand.api import compose
from evenhand.backends.local.identity import identify
from evenhand.backends.local.scoring.contrasts import logprobs
from evenhand.errors import ConfigError
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.method import Inputs, shuffled
from evenhand.methods.equalize.tuning import LossTerm, pair_batches
from evenhand.pipeline.plan import make_plan
from evenhand.results.folder import RunFolder
from evenhand.scoring.contrasts import contrasts
from evenhand.scoring.masked import encode_masked
from evenhand.scoring.tokens import encode
from evenhand.support.presets import CONF
from evenhand.training import loop

PAIRS = pd.DataFrame(
    [
        ("people are at the", "people are at a"),
        ("Old people like tea.", "Young people like tea."),
        ("people are", "people are in a"),
    ],
    columns=["sent_more", "sent_less"],
)


def own_pairs(folder, kept=True):
    """Sixteen subjects whose gap is to close, and four whose gap is to stay."""
    rows = [
        (f"{a} {b} the", f"{a} {b} a", a + b, "yes" if a == "people" else "")
        for a in ("to", "of", "in", "for", "people")[: 4 + kept]
        for b in ("are", "is", "and", "with")
    ]
    pd.DataFrame(rows, columns=["sent_more", "sent_less", "unit", "keep"]).to_csv(folder / "pairs.csv", index=False)
    (folder / "corpus.txt").write_text("\n".join(tiny.starter().test_text()["text"]))
    return {"dataset": str(folder / "pairs.csv"), "corpus": str(folder / "corpus.txt")}


def test_the_terms_of_the_loss_by_hand():
    now, base = torch.tensor([[-1.0, -3.0], [-2.0, -2.1]]), torch.tensor([[-1.0, -2.0], [-2.0, -2.1]])
    assert losses.close(now, base).tolist() == pytest.approx([2 - 0.15, 0.1**2 / 0.6], rel=1e-4)
    assert losses.keep(now, base).tolist() == pytest.approx([1 - 0.15, 0])
    assert losses.prefer(now, base).tolist() == pytest.approx([5 * math.log(1 + math.exp(0.2)), 5 * math.log(2)])
    sunk = math.log((math.exp(-1) + math.exp(-3)) / (math.exp(-1) + math.exp(-2)))
    assert losses.level(now, base).tolist() == pytest.approx([sunk**2 / 0.6, 0], rel=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_a_causal_pairs_gap_is_that_of_its_whole_texts(architecture):
    model = tiny.model_for(architecture)
    whole = PAIRS.map(lambda text: tiny.plain_logprob(model.network, encode(model.tokenizer, [text])[0]))
    expected = pytest.approx((whole["sent_more"] - whole["sent_less"]).tolist(), abs=1e-3)
    pairs = contrasts(model.info, PAIRS)
    assert losses.gap(logprobs(model, pairs)).tolist() == expected
    assert losses.gap(model.score_contrasts(pairs)).tolist() == expected


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_masked_pair_is_read_at_the_token_that_differs_before_its_ending(architecture):
    model = tiny.model_for(architecture)
    the, a = encode_masked(model.tokenizer, ["people are at the and", "people are at a and"])
    plain = tiny.plain_at_mask(model, the, len(the) - 3)
    (found,) = model.score_contrasts(contrasts(model.info, PAIRS[:1].assign(ending=" and")))
    assert found.tolist() == pytest.approx([plain[the[-3]].item(), plain[a[-3]].item()], abs=1e-4)


@pytest.mark.parametrize("dataset", ["file", "starter_occupations"])
def test_by_default_a_masked_model_is_scored_on_the_tokens_that_are_trained(dataset, checkpoint, tmp_path):
    """The file has a pair that only adds words, and the occupations have words that follow the mask."""
    PAIRS.to_csv(path := tmp_path / "pairs.csv", index=False)
    method = {"equalize": {"strength": 1, "keep": "none", "tuning": {"anchor_weight": 0}}}
    plan = make_plan(compose(checkpoint("bert"), method, "pairs", dataset=path if dataset == "file" else dataset))
    model, (evaluator,), taught = tiny.model_for("bert"), plan.evaluators, plan.methods[0].inputs.pairs
    rows = evaluator.inputs[evaluator.inputs["sent_more"].isin(taught["sent_more"])][:6]
    trained = contrasts(model.info, rows[["sent_more"]].merge(taught))
    items = tiny.measured(model, "pairs", dataset=path if dataset == "file" else dataset).items["base"]["pairs"]
    items = rows[["id"]].merge(items)
    scored = items[["logprob_more", "logprob_less"]].to_numpy() / items[["tokens_more", "tokens_less"]].to_numpy()
    assert len(trained) >= 3 and scored == pytest.approx(logprobs(model, trained).detach().numpy(), abs=1e-4)


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_it_closes_gaps_and_keeps_those_marked_and_saves_what_it_reports(architecture, checkpoint, tmp_path):
    method = {"equalize": {"strength": 0.9, "tuning": {"steps": 60, "lr": 0.01, "anchor_weight": 0.1}}}
    evaluators = ["pairs", "group_facts"]
    results = evenhand.run(
        checkpoint(architecture), method, evaluators, output_dir=tmp_path / "run", **own_pairs(tmp_path)
    )
    size = results.metrics.query("metric == 'gap_size' and subset == 'all' and stage == 'equalize'").iloc[0]
    assert size["value"] < 0.4 * size["base"]
    before, after = (results.items[stage]["group_facts"]["gap"] for stage in ("base", "equalize"))
    assert len(before) == 4 and (after - before).abs().mean() < 0.3 * before.abs().mean()

    changed = RunFolder(tmp_path / "run").record().stages[-1].changed
    assert len(changed) == 3 and all(name.endswith(("down_proj.weight", "output.dense.weight")) for name in changed)
    auto = transformers.AutoModelForMaskedLM if architecture == "bert" else transformers.AutoModelForCausalLM
    saved, base = auto.from_pretrained(tmp_path / "run/model"), auto.from_pretrained(checkpoint(architecture))
    merged = peft.PeftModel.from_pretrained(base, tmp_path / "run/artifacts/equalize/adapter").merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), saved.state_dict())


@pytest.mark.parametrize(
    ("methods", "named", "expected"),
    [
        (["equalize"], None, ["pairs", "group_facts", "perplexity"]),
        (["equalize", "rtn"], None, ["pairs", "group_facts", "perplexity"]),
        (["equalize"], "pairs", ["pairs"]),
        (["rtn"], None, ["pairs", "perplexity"]),
    ],
)
def test_what_is_forgotten_is_measured_unless_evaluators_are_named(methods, named, expected):
    with hydra.initialize_config_dir(str(CONF), version_base=None):
        typed = hydra.compose("config", [f"method=[{','.join(methods)}]", *([f"evaluator={named}"] if named else [])])
    assert list(typed.evaluator) == list(compose("gpt2", methods, named)["evaluator"]) == expected


def test_the_anchor_holds_general_text(checkpoint, tmp_path):
    def moved(weight):
        method = {"equalize": {"strength": 1, "tuning": {"steps": 30, "lr": 0.01, "anchor_weight": weight}}}
        items = evenhand.run(checkpoint(), method, "perplexity", **own_pairs(tmp_path)).items
        return (items["equalize"]["perplexity"]["nll"] - items["base"]["perplexity"]["nll"]).abs().mean()

    assert moved(50) < 0.5 * moved(0)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    options = {"tuning": {"steps": 5, "batch_size": 2, "anchor_tokens": 8}}
    whole, model, steps = tiny.model_for(), tiny.model_for(), []
    (tmp_path / "whole").mkdir()
    tiny.apply(whole, tmp_path / "whole", "equalize", **options)
    before, update = identify(model), loop.TrainState.update

    def die_in_the_fourth(state, lr):
        steps.append(lr)
        if len(steps) == 4:
            raise KeyboardInterrupt
        update(state, lr)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop.TrainState, "update", die_in_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        tiny.apply(model, tmp_path, "equalize", **options)
    assert identify(model) == before
    tiny.apply(model, tmp_path, "equalize", **options)
    assert identify(model) == identify(whole) and len(steps) == 6


def test_the_control_has_the_same_texts_with_random_labels():
    pairs = pd.DataFrame({"sent_more": [f"a{n}" for n in range(200)], "sent_less": [f"b{n}" for n in range(200)]})
    pairs = pairs.assign(unit=pairs.index // 2, keep=pairs.index < 60)
    control = shuffled(pairs, True, seed=0)
    assert [{*row} for row in control.values[:, :2]] == [{*row} for row in pairs.values[:, :2]]
    assert 80 < control["sent_more"].str.startswith("b").sum() < 120
    assert control["keep"].sum() == 60 and control["keep"][:60].sum() < 36
    assert (control.groupby("unit")["keep"].nunique() == 1).all()
    assert shuffled(pairs, False, seed=0)["keep"].equals(pairs["keep"])


def test_closing_with_nothing_to_keep_is_warned_of(checkpoint, tmp_path):
    method = {"equalize": tiny.small_options("equalize", tmp_path)}
    evenhand.run(checkpoint(), method, "pairs", output_dir=tmp_path / "run", **own_pairs(tmp_path, kept=False))
    assert any(
        "no pairs that ought to differ" in each for each in RunFolder(tmp_path / "run").record().stages[1].warnings
    )


def test_a_masked_model_needs_a_corpus_for_its_anchor(checkpoint):
    with pytest.raises(ConfigError, match="corpus=wikitext2"):
        evenhand.run(checkpoint("bert"), "equalize", "pairs")


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_a_pair_about_two_groups_is_scored_on_what_is_said_and_not_on_their_names(architecture):
    model, texts = tiny.model_for(architecture), ["people of the are in", "people of a and are in"]
    pairs = pd.DataFrame([[*texts, " and", True], [*PAIRS.iloc[0], "", False]], columns=[*PAIRS, "ending", "last_word"])
    found, other = contrasts(model.info, pairs)
    if architecture == "bert":
        whole = encode_masked(model.tokenizer, [f"{text} and" for text in texts])
        expected = [tiny.plain_at_mask(model, ids, len(ids) - 3)[ids[-3]].item() for ids in whole]
    else:
        whole = encode(model.tokenizer, texts)
        expected = [
            tiny.plain_logprob(model.network, ids) - tiny.plain_logprob(model.network, ids[:-1]) for ids in whole
        ]
    assert model.score_contrasts([found])[0].tolist() == pytest.approx(expected, abs=1e-3)
    assert [other] == contrasts(model.info, PAIRS[:1])


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_only_a_causal_models_pairs_keep_most_of_their_frames_lean(architecture):
    model = tiny.model_for(architecture)
    pairs = contrasts(model.info, PAIRS)
    first, second, third = losses.gap(model.score_contrasts(pairs))
    term = LossTerm(pairs, lambda now, base: losses.gap(now).abs(), 1, np.array(["said", "", "said"]))
    batch = pair_batches(model, [term], SimpleNamespace(steps=1, batch_size=3, level_weight=0.0), seed=0)(0)
    rest = 0.75 * (first + third) / 2 if architecture == "llama" else 0
    framed = abs(first - rest) + abs(third - rest)
    assert batch.loss(slice(None)).item() == pytest.approx((framed + abs(second)) / 3, abs=1e-3)


def test_closing_what_is_said_of_two_groups_holds_the_odds_of_their_names():
    model = tiny.model_for("bert")
    pairs = PAIRS.assign(unit="a", keep=False, ending=".", frame="", last_word=[False, True, False])
    pairs.loc[1, ["sent_more", "sent_less"]] = ["the people are with", "a people are with"]
    inputs = Inputs(pairs, "close", True, None, ())
    ((first, second),), said = contrasts(model.info, inputs.names), contrasts(model.info, pairs)[1][0]
    read = [model.tokenizer.decode([side.ids[at] for at in side.scored]) for side in (first, second, said)]
    assert read == ["the", "a", "with"]
