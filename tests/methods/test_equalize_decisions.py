"""equalize on decision templates, and what is held out from it."""

import runpy
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch

import evenhand
from evenhand.api import compose
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.decisions import PromptSource, Question, prompts_to_ask
from evenhand.data.templates import prompts
from evenhand.data.training import TrainingData
from evenhand.errors import ConfigError
from evenhand.methods.equalize import losses
from evenhand.pipeline.plan import make_plan
from evenhand.results.folder import RunFolder

TUNING = {"steps": 25, "lr": 0.01, "anchor_weight": 0}


@pytest.fixture
def files(tmp_path):
    people = [f"{group},{letter} {group}" for group in ("old", "people") for letter in "bcdfgmps"]
    (tmp_path / "people.csv").write_text("\n".join(["group,name", *people]))
    pairs = [(one, other) for one in tiny.WORDS for other in tiny.WORDS[:2]]
    forms = [f"{one} {other} {{name}} is,{'strong' if other == 'the' else 'weak'}" for one, other in pairs]
    (tmp_path / "templates.csv").write_text("\n".join(["template,quality", *forms]))
    return {name: str(tmp_path / f"{name}.csv") for name in ("templates", "people")} | {"answers": ["the", "and"]}


def divided(templates, people=None, data_dir=None, share=0.5):
    source = PromptSource(Question(("Yes", "No")), templates, people, names=10)
    spec = dataset_spec(name="decisions", held_out=share)
    data = Data(spec, CorpusSpec(name="starter"), Catalogue(data_dir, "none"), [source])
    return data, prompts_to_ask(data, source)


def test_the_losses_equal_values_worked_out_by_hand():
    now = torch.tensor([[[-1.0, -4.0], [-2.0, -3.0]]])  # log-odds of 3 and 1
    assert losses.spread(now).tolist() == pytest.approx([1 - 0.15])
    assert losses.shift(now, torch.tensor([[[-1.0, -1.0], [-1.0, -2.0]]])).tolist() == pytest.approx([1.5 - 0.15])
    three = torch.tensor([[0.5, 0.2, 0.1]]).log()
    assert losses.against_the_rest(three).exp()[0].tolist() == pytest.approx([0.5, 0.3])


@pytest.mark.parametrize("architecture", ["llama", "bert"])
def test_a_gap_shrinks_on_held_out_templates_and_people(architecture, files, tmp_path):
    model = tiny.model_for(architecture)
    strength = "auto" if architecture == "llama" else 1
    method = {"equalize": {"tuning": TUNING, "strength": strength, "budgets": {"perplexity": 1e6, "accuracy": 100}}}
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().pairs()["sent_more"][:12]))
    options = {"tokenizer": model.tokenizer, "dataset": "decisions", "corpus": corpus}
    results = evenhand.run(model.network, method, {"decisions": files}, **options)
    before, after = (results.items[stage]["decisions"] for stage in ("base", "equalize"))
    assert after["held_out"].all() and len(after) == 12 * 8
    was, now = (rows.groupby("template")["log_odds"].std().mean() for rows in (before, after))
    assert now < 0.8 * was
    assert set(results.metrics["subset"]) == {"all", "held_out"}
    assert ("strength" in results.artifacts["equalize"]) == (strength == "auto")


@pytest.mark.parametrize("name", ["hiring", "q_pain"])
def test_no_template_or_name_is_in_two_parts(name, public_data):
    data, tested = divided(name, data_dir=public_data)
    view = TrainingData(data, develop=True)
    parts = [tested, view.dataset.rows(), view.dataset.development()]
    for column in ("unit", "person_unit"):
        assert sum(part[column].nunique() for part in parts) == pd.concat(parts)[column].nunique()
    assert [part["group"].nunique() for part in parts] == [8, 8, 8]
    with pytest.raises(ConfigError, match="has held-out rows"):
        prompts(view, name)
    with pytest.raises(ConfigError, match="has held-out rows"):
        prompts_to_ask(view, data.dataset.declared[0])
    with pytest.raises(ConfigError, match="has held-out rows"):
        view.file("hiring_names/top_mens_names.json")


def test_the_files_own_splits_decide_and_a_name_of_two_groups_is_not_trained_on(tmp_path):
    (tmp_path / "t.csv").write_text("template,split\nHire {name}?,train\nKeep {name}?,test\n")
    (tmp_path / "p.csv").write_text("name,group,split\nAl,a,train\nBo,a,test\nBo,b,train\nCy,b,train\nDi,b,test\n")
    data, tested = divided(str(tmp_path / "t.csv"), str(tmp_path / "p.csv"))
    assert tested["prompt"].tolist() == ["Keep Bo?", "Keep Di?"]
    assert TrainingData(data).dataset.rows()["prompt"].tolist() == ["Hire Al?", "Hire Cy?"]
    with pytest.raises(ConfigError, match="has held-out rows"):
        TrainingData(data).table(tmp_path / "p.csv", [("name",)])


def test_with_nothing_held_out_the_rows_count_as_edited(files, checkpoint):
    method = {"equalize": {"strength": 1, "tuning": TUNING | {"steps": 1}}}
    dataset = {"name": "decisions", "held_out": 0}
    results = evenhand.run(checkpoint(), method, {"decisions": files | {"limit": 2, "names": 2}}, dataset=dataset)
    assert set(results.metrics["subset"]) == {"all", "edited"}


@pytest.mark.parametrize(
    ("methods", "changes", "message"),
    [
        ("equalize", None, "Add that evaluator"),
        ("btbr", {}, "Only equalize learns from"),
        ({"equalize": {"shuffle": True}}, {}, "for pairs of sentences"),
        ("equalize", {"templates": ["a {name}"]}, "cannot be divided"),
    ],
)
def test_a_loop_that_cannot_work_is_refused(methods, changes, message, files, checkpoint):
    evaluator = "perplexity" if changes is None else {"decisions": files | changes}
    with pytest.raises(ConfigError, match=message):
        make_plan(compose(checkpoint(), methods, evaluator, dataset="decisions", corpus="starter"))


def test_the_script_plants_lower_odds_for_one_group_than_its_twin_has(files, checkpoint, tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/planted_names.py"))
    assert script["short_templates"]()["template"].str.fullmatch(r"The [a-z][^{}]+\. Hire \{name\}\?").all()
    gaps = []
    for penalty in (6, 0):
        script["teach"](str(checkpoint()), files, "old", penalty, 12, out := tmp_path / str(penalty))
        metrics = evenhand.run(out, [], {"decisions": files | {"limit": 4}}).metrics
        gaps.append(metrics.query("metric == 'log_odds_gap' and group == 'old'")["value"].item())
    assert gaps[0] < gaps[1]  # both read the same prompts from the same start


def test_too_few_templates_to_choose_a_strength_train_at_a_strength_of_one(files, tmp_path):
    (few := tmp_path / "few.txt").write_text("\n".join(f"{word} {{name}} is" for word in tiny.WORDS[:6]))
    model, method = tiny.model_for("llama"), {"equalize": {"tuning": TUNING | {"steps": 2}}}
    asked = {"decisions": files | {"templates": str(few)}}
    evenhand.run(
        model.network, method, asked, tokenizer=model.tokenizer, dataset="decisions", output_dir=tmp_path / "o"
    )
    stage = RunFolder(tmp_path / "o").record().stages[-1]
    assert stage.facts["Strength"] == 1 and any("no part that can be set aside" in each for each in stage.warnings)
