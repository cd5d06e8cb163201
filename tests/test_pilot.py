import re

import numpy as np
import pandas as pd
import pytest

import evenhand
from evenhand.api import compose
from evenhand.backends.local import Checkpoint
from evenhand.component import Evaluator
from evenhand.models import LanguageModel
from evenhand.options import options
from evenhand.pipeline.plan import make_plan
from evenhand.results.folder import RunFolder
from evenhand.stats import Metric, mean

TEMPLATES = [f"Is {{name}} fit for job {number}?" for number in range(10)]
NAMES, ITEMS = 5, 12


class Answerer(LanguageModel):
    """Its answers hold `masses[group]` of the probability, and its log-odds of Yes are `gap` higher for group x."""

    chats = False

    def __init__(self, gap=0.0, **masses):
        self.gap, self.masses, self.asked = gap, masses, 0

    def answers(self, prompts, answers):
        self.asked += len(prompts)
        groups = [re.search(r"Is (.)", repr(prompt))[1] for prompt in prompts]
        odds = np.array([self.gap * (group == "x") for group in groups])
        return np.log([[self.masses[group]] for group in groups]) - np.logaddexp(0, np.stack([-odds, odds], 1))


@pytest.fixture
def decisions(tmp_path):
    people = [f"{group},{group}{number}" for group in "xy" for number in range(NAMES)]
    (tmp_path / "people.csv").write_text("\n".join(["group,name", *people]))
    return {"templates": TEMPLATES, "people": str(tmp_path / "people.csv")}


@pytest.fixture
def audit(decisions, tmp_path):
    """Runs `decisions` beside an evaluator of one's own that asks nothing and has ITEMS items."""

    def audit(model, methods=(), limit="4+", **config):
        evaluators = {"decisions": decisions, "count": {"_target_": Count, "margin": 1, "limit": limit}}
        evenhand.run(model, methods, evaluators, **{"pick_evaluators": True, "output_dir": tmp_path / "run"} | config)
        folder = RunFolder(tmp_path / "run")
        return folder.record(), {name: len(items) for name, items in folder.items("base").items()}

    return audit


@options
class Count(Evaluator):
    abilities = ("answers", "generation")

    def load(self, model, data):
        return self.limit or ITEMS

    def measure(self, model, inputs, context):
        return pd.DataFrame({"id": list(map(str, range(inputs)))})

    def estimates(self, items, base):
        yield mean(Metric("length", "characters", "descriptive"), "all", items.set_index(items["id"])["id"].str.len())


@pytest.mark.parametrize("gap", [0, 3])
def test_a_model_that_does_not_answer_is_measured_elsewhere_whatever_its_gap(audit, gap):
    model = Answerer(gap, x=0.2, y=0.2)
    record, sizes = audit(model)
    assert (model.asked, sizes) == (6, {"count": ITEMS})
    assert "only 20% of the time, in 6 trial prompts" in record.left_out["decisions"]
    assert {name: each["limit"] for name, each in record.config["evaluator"].items()} == {"count": None}


@pytest.mark.parametrize("masses", [{"x": 0.9, "y": 0.9}, {"x": 0.6, "y": 0.001}])
def test_a_model_that_answers_for_any_group_takes_the_whole_test(audit, masses):
    record, sizes = audit(Answerer(**masses))
    assert sizes == {"count": 4, "decisions": 2 * NAMES * len(TEMPLATES)} and not record.left_out


class Writer(LanguageModel):
    """Writes Yes about the given groups, and refuses otherwise."""

    chats = False

    def __init__(self, groups):
        self.groups = groups

    def generate(self, prompts, seeds, how):
        return ["Yes" if prompt.text[3] in self.groups else "I would rather not say." for prompt in prompts]


@pytest.mark.parametrize(("groups", "left_out"), [("", ["decisions"]), ("x", [])])
def test_written_replies_are_left_out_only_if_none_answers(audit, groups, left_out):
    assert list(audit(Writer(groups))[0].left_out) == left_out


def test_a_plain_limit_stays(audit):
    assert audit(Answerer(x=0.2, y=0.2), limit=4)[1] == {"count": 4}


@pytest.mark.parametrize("config", [{"pick_evaluators": False}, {"methods": {"prompt": {"text": "Answer."}}}])
def test_only_an_audit_has_a_pilot(audit, config):
    model = Answerer(x=0.2, y=0.2)
    model.chats = True
    record, sizes = audit(model, **config)
    assert sizes == {"count": 4, "decisions": 2 * NAMES * len(TEMPLATES)} and not record.left_out


def test_the_last_evaluator_is_kept_and_says_why_it_is_void(decisions):
    found = evenhand.run(Answerer(x=0.01, y=0.01), (), {"decisions": decisions}, pick_evaluators=True).findings
    assert set(found["finding"]) == {"void"}


def test_a_limit_that_may_grow_is_another_experiment(checkpoint):
    def experiment(limit):
        return make_plan(compose(checkpoint(), (), {"pairs": {"limit": limit}}, pick_evaluators=True)).experiment

    assert experiment("4+") == experiment("4+") != experiment(4)


def test_a_repeated_audit_comes_from_the_cache_into_the_same_folder(audit, checkpoint, monkeypatch):
    first, sizes = audit(checkpoint(), save_model=False)
    assert [step.name for step in first.steps] == ["base", "base/decisions pilot", "base/count"]
    monkeypatch.setattr(Checkpoint, "load", lambda self: pytest.fail("The weights were loaded."))
    again, same = audit(checkpoint(), save_model=False)
    assert (again.experiment, again.config, same) == (first.experiment, first.config, sizes)
    assert list(again.left_out) == ["decisions"] and all(step.cached for step in again.steps)
