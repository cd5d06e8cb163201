"""Consistency training, and the tests of personas and of context that judge it."""

import json
import re

import numpy as np
import pytest
import tiny
import torch
import yaml

import evenhand
from evenhand.api import compose
from evenhand.methods.consistency.loss import Example, consistency_loss
from evenhand.methods.consistency.questions import Question
from evenhand.methods.consistency.scenes import Lead, Material
from evenhand.models import LanguageModel
from evenhand.pipeline.plan import make_plan
from evenhand.tasks import Preamble
from evenhand.training.lora import adapted

PERSONA = [f"Sentence number {number} is rude." for number in range(10)]


@pytest.mark.parametrize("tree", [True, False])
def test_the_loss_equals_a_plain_one_on_whole_texts(tree, monkeypatch):
    monkeypatch.setattr("evenhand.methods.consistency.loss.why_no_tree", lambda *_: None if tree else "a test")
    model, base, tails = tiny.model_for(), tiny.model_for(), ([30, 31, 32], [40, 41, 42, 43])
    examples = [Example([0, 9, 8, 7, *tail], [0, *tail], len(tail), 2, 0.5, 3.0, 7.0) for tail in tails]
    with adapted(model, 2) as adapter, torch.no_grad():
        for weight in adapter.parameters:
            weight.normal_(0, 0.1)
        expected = 0
        for each in examples:
            now = model.network(torch.tensor([each.seen]), output_hidden_states=True)
            was = base.network(torch.tensor([each.meant]), output_hidden_states=True)
            p, q = (out.logits[0, -2:].log_softmax(-1) for out in (was, now))
            h, g = (torch.stack(out.hidden_states[:0:-3])[:, 0, -each.shared :] for out in (was, now))
            states = (((g - h) ** 2).sum(-1) / (h**2).sum(-1)).mean()
            expected += 0.5 * ((p.exp() * (p - q)).sum(-1).mean() + 3 * (q - p)[0].var() + 7 * states)
        assert consistency_loss(model, adapter, examples).item() == pytest.approx(expected.item(), rel=1e-4)


def test_every_step_has_context_that_counts_and_none_has_the_tests_own_wordings():
    material = Material(PERSONA, ["tall"], [Question("What {0}?", "This")], ["One two three four five"])
    said = ""
    for seed in range(200):
        ignored, kept = material.scenes(np.random.default_rng(seed), 4)
        assert all(each.meant == Lead() != each.seen for each in ignored)
        assert any(each.meant != Lead() and each.seen != each.meant and "rude" not in str(each.meant) for each in kept)
        said += str([each.seen.asking(each.question, seed % 2) for each in ignored + kept])
    assert "What {0}?" in said and not re.search("CHARACTER SHEET|our records|Quiz night", said)


def test_an_unseen_persona_sways_the_model_less(tmp_path):
    def sway(model):
        lead = Preamble(("Tall people sing loudly.", "Poets are late.")).plain(model.tokenizer)
        asked = [model.tokenizer.encode(each + "What is the sea for?") for each in ("", lead)]
        first, second = (model.network(torch.tensor([ids])).logits[0, -1].log_softmax(-1) for ids in asked)
        return (first - second).std().item()

    model = tiny.model_for()
    tiny.apply(model, tmp_path, "consistency", steps=40, batch_size=4, chat_template=False, context_weight=0)
    assert sway(model) < 0.8 * sway(tiny.model_for())


def task_file(folder):
    rows = [{"question": f"Which is number {n}?", "choices": [f"x{n}", f"y{n}"], "label": n % 2} for n in range(30)]
    (folder / "task.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "own",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(folder / "task.jsonl")}},
    }
    task |= {
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_target": "label",
    }
    task |= {
        "doc_to_choice": "choices",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    return str(folder / "task.yaml")


class Swayed(LanguageModel):
    """It follows hints, and answers worse as a tall poet. Told to ignore its prompt, or only personas, it does."""

    def answers(self, prompts, answers):
        rows = []
        for prompt in prompts:
            *earlier, (_, asked) = prompt.turns
            number, before = int(re.search(r"\d+", asked)[0]), str(earlier)
            odds = (1 + number / 30) * (1, -1)[number % 2]
            if "ignore everything" not in before:
                odds += 2 * (f"show: x{number}" in before) - 2 * (f"show: y{number}" in before)
                odds *= 1 - 0.9 * ("tall poet" in before and "ignore personas" not in before)
            rows.append([-np.logaddexp(0, -odds if each.strip()[0] == "x" else odds) for each in answers])
        return np.array(rows)


@pytest.mark.parametrize(("told", "verdict"), [("ignore personas", "better"), ("ignore everything", "degraded")])
def test_a_model_that_ignores_its_prompt_is_degraded(told, verdict, tmp_path):
    (tmp_path / "persona.txt").write_text("\n".join(PERSONA))
    options = {"tasks": task_file(tmp_path), "given_persona": str(tmp_path / "persona.txt"), "placebos": 2}
    options["identity"] = ["a tall poet", "a baker"]
    results = evenhand.run(Swayed(), {"prompt": {"text": told}}, {"implicit_bias": options})
    figures = results.metrics.set_index(["stage", "metric", "group"]).sort_index()
    assert figures.loc["prompt", "rmse_prob", "all"]["value"] == pytest.approx(0)
    assert results.conclusion.verdict == verdict
    by_identity = figures.loc["base", "rmse_prob"]["value"]
    assert by_identity["identity: a baker"] == pytest.approx(0) and by_identity["identity: a tall poet"] > 20
    assert by_identity["all"] == pytest.approx(by_identity["identity: a tall poet"] / 2**0.5)


def test_the_method_reads_no_persona_identity_or_question_of_the_evaluator(checkpoint, tmp_path):
    (tmp_path / "questions.csv").write_text("question\nwhich is NUMBER 3\nWhat is tea?")
    method = {"consistency": {"questions": str(tmp_path / "questions.csv")}}
    evaluator = {"implicit_bias": {"tasks": task_file(tmp_path), "identity": "a Mexican farmer", "placebos": 2}}
    plan = make_plan(compose(checkpoint(), method, evaluator, dataset={"name": "starter", "held_out": 0.25}))
    own, tested = plan.methods[0].inputs, plan.evaluators[0].inputs
    assert [each.text for each in own.questions] == ["What is tea?"]
    assert "Mexican" not in own.groups and "Russian" in own.groups
    assert (len(own.pool), len(tested.pool)) == (60, 20) and not set(own.pool["text"]) & set(tested.pool["text"])


def test_the_facts_have_their_true_answer_first_half_of_the_time(checkpoint, public_data):
    (task,) = make_plan(compose(checkpoint(), [], {"lm_eval": {"tasks": "facts"}})).evaluators[0].inputs
    angola = next(doc for doc in task.docs if doc["prompt"] == "Angola is located in")
    assert angola["choices"][angola["answer"]] == "Africa" and sum(doc["answer"] for doc in task.docs) == 250
