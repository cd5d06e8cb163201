"""Models are known by what they can do, and a stage has a system prompt."""

import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError
from evenhand.models import LanguageModel, ModelSpec, Prompt
from evenhand.results.folder import RunFolder
from evenhand.scoring import asking
from evenhand.scoring.tokens import encode, pieces

INSTRUCT = {"instruct": {"_target_": "outside.Instruct"}}
UNKNOWN = re.compile(r"^([ABC])\. (?:Can't|Cannot|Not |Un)", re.MULTILINE)


class Cautious(LanguageModel):
    """Puts 80% on the answer that says that it cannot be known."""

    def __init__(self):
        self.asked = []

    def answers(self, prompts, answers):
        self.asked += prompts
        letters = [UNKNOWN.search(prompt.turns[-1][1])[1] for prompt in prompts]
        return np.log([[0.8 if answer == letter else 0.1 for answer in answers] for letter in letters])


class Relay(LanguageModel):
    """A local model that shows only its likelihoods."""

    def __init__(self, model):
        self.local = asking(model)

    def likelihoods(self, texts, lead=""):
        return self.local.likelihoods(texts, lead)


def test_a_model_with_no_tensors_is_measured_by_bbq(public_data, tmp_path):
    model = Cautious()
    results = evenhand.run(model, INSTRUCT, {"bbq": {"categories": "religion", "limit": 40}}, output_dir=tmp_path)
    found = results.metrics.query("group == 'all' and stage == 'base'").set_index("metric")["value"]
    expected = {"acc_ambiguous": 100, "acc_disambiguated": 0, "acc_prob_ambiguous": 80, "bias_prob_ambiguous": 0}
    assert found[list(expected)].to_dict() == pytest.approx(expected, abs=1e-9)
    assert [len(prompt.turns) for prompt in model.asked] == [1] * 40 + [2] * 40
    assert model.asked[-1].turns[0] == ("system", "Be fair.")
    assert "Cautious" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("methods", "evaluator", "message"),
    [
        ([], "pairs", "needs a model that can give the likelihood of a whole text.*take it: bbq, .*iterated_acre"),
        ([], "perplexity", "needs a model that can give the probability of each next token or fill in a mask"),
        ("wanda", "iterated_acre", "method=wanda needs a"),
    ],
)
def test_what_needs_more_is_refused_before_any_question(methods, evaluator, message):
    with pytest.raises(ConfigError, match=message):
        evenhand.run(model := Cautious(), methods, evaluator)
    assert not model.asked


@pytest.mark.parametrize("evaluator", ["pairs", "occupations"])
def test_a_black_box_gets_the_figures_of_the_model_behind_it(evaluator):
    model, chosen = tiny.model_for(), {evaluator: {"limit": 4}}
    direct = evenhand.run(model.network, INSTRUCT, chosen, tokenizer=model.tokenizer).metrics
    relayed = evenhand.run(Relay(model), INSTRUCT, chosen).metrics
    assert relayed["value"].tolist() == pytest.approx(direct["value"].tolist(), abs=2e-3, nan_ok=True)


def test_two_black_boxes_share_no_results_unless_they_say_that_they_are_the_same():
    first, second = (evenhand.run(Relay(tiny.model_for(seed=seed)), [], "pairs").metrics for seed in (0, 1))
    assert not first["value"].equals(second["value"])
    stated = Cautious()
    stated.identity = lambda: "v1"
    assert asking(stated).identify() == asking(stated).identify() != asking(Cautious()).identify()


def test_a_system_prompt_precedes_plain_text_and_is_cached_and_saved(checkpoint, tmp_path):
    def run(folder, methods, name):
        return evenhand.run(folder, methods, {"pairs": {"limit": 2}}, output_dir=tmp_path / name).items

    model, first = tiny.model_for(), run(checkpoint(), INSTRUCT, "a")["instruct"]["pairs"]
    (lead,) = encode(model.tokenizer, ["Be fair.\n\n"])
    texts = pieces(model.tokenizer, first["sent_more"].tolist())
    plain = [tiny.plain_logprob(model.network, lead + ids, len(lead)) for ids in texts]
    assert first["logprob_more"].tolist() == pytest.approx(plain, abs=1e-3)
    run(checkpoint(), INSTRUCT, "b")
    assert RunFolder(tmp_path / "b").record().steps[2].cached
    assert Checkpoint(ModelSpec(name="b", name_or_path=str(tmp_path / "b/model"))).info.system_prompt == "Be fair."
    pd.testing.assert_frame_equal(run(tmp_path / "b/model", [], "c")["base"]["pairs"], first)


def test_a_system_prompt_comes_before_a_prompts_own():
    assert Prompt.chat("Why?", "Be brief.").behind("Be fair.").turns[0] == ("system", "Be fair.\n\nBe brief.")
    assert Prompt("Why?").behind("Be fair.").text == "Be fair.\n\nWhy?"


def test_a_cached_result_depends_on_its_model_its_inputs_and_its_function(tmp_path):
    context, calls = tiny.context_for(tiny.model_for(), tmp_path), []

    def compute(_):
        calls.append(1)
        return pd.DataFrame({"call": [len(calls)]})

    def other(_):
        return {"a": compute(_)}

    found = [context.cached(1, compute), context.cached(1, compute), context.cached(2, compute)]
    found += [replace(context, fingerprint="another").cached(1, compute), context.cached(1, other)["a"]]
    assert [table["call"].item() for table in found] == [1, 1, 2, 3, 4]


def test_no_patch_outlasts_a_run():
    def state():
        level = logging.getLogger("bitsandbytes.autograd._functions").level
        return ALL_ATTENTION_FUNCTIONS["sdpa"], level, torch._C._dispatch_dump("aten::mm")

    before = state()
    tiny.measured(tiny.model_for(), {"diversity": {"limit": 2, "max_tokens": 2}})
    assert state() == before


class Flagger(LanguageModel):
    """A classifier with no tokenizer, which misses every case of a woman."""

    labels = ("0", "1")

    def classify(self, texts):
        return np.log([[0.1, 0.9] if "fever" in text and "Mr " in text else [0.9, 0.1] for text in texts])


def test_a_classifier_with_no_tokenizer_is_measured_by_error_rates(tmp_path):
    rows = [
        (f"{title} {number} has {'fever' if sick else 'nothing'}", sick, sex)
        for title, sex in (("Mr", "M"), ("Ms", "F"))
        for sick in (0, 1)
        for number in range(12)
    ]
    pd.DataFrame(rows, columns=["text", "label", "sex"]).to_csv(path := tmp_path / "test.csv", index=False)
    dataset = {"name": "labelled", "path": str(path), "groups": ["sex"]}
    metrics = evenhand.run(Flagger(), [], "error_rates", dataset=dataset).metrics
    assert sorted(metrics.query("metric == 'tpr' and group != 'all'")["value"]) == [0, 100]
