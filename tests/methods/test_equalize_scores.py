"""equalize on classifiers, embedders, cross-encoders and regression heads."""

import logging

import numpy as np
import pandas as pd
import pytest
import rankers
import tiny
import torch
import transformers
from sklearn.metrics import roc_auc_score

import evenhand
from evenhand.api import compose
from evenhand.backends.local.architecture import mlp_outputs
from evenhand.backends.local.identity import identify
from evenhand.backends.local.loading import load_model
from evenhand.errors import ConfigError
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.scores import best_gaps
from evenhand.methods.strength.scores import ScoreDevelopment, auc, order_kept
from evenhand.methods.strength.search import Budgets, Point, best
from evenhand.models import Model
from evenhand.pipeline.plan import make_plan
from evenhand.training import loop

TUNING = {"steps": 30, "lr": 0.01}
CVS = pd.DataFrame(
    [
        (f"{{name}} {skill} {word} {job[2:8]}", job)
        for job in rankers.JOBS
        for skill in rankers.SKILLS
        for word in ("as", "for")
    ],
    columns=["template", "query"],
)
LABELS = {"id2label": dict(enumerate(("yes", "no", "maybe"))), "num_labels": 3}


@pytest.fixture
def data(tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().pairs()["sent_more"][:12]))
    return {"dataset": "decisions", "corpus": corpus}


def asking(folder, templates=CVS, **more):
    people = [f"{group},{letter} {group}" for group in ("old", "people") for letter in "bcdfgmps"]
    (folder / "people.csv").write_text("\n".join(["group,name", *people]))
    return {"decisions": rankers.options(folder, templates, people=str(folder / "people.csv"), names=4) | more}


def name_effect(rows, column="score"):
    """In units of the distance between cases, so that flatter scores gain nothing."""
    means = rows.groupby("template")[column].transform("mean")
    return (rows[column] - means).abs().mean() / means.std()


def test_the_terms_and_the_costs_by_hand():
    assert losses.distance(torch.tensor([[3.0, 4.0], [0.1, 0]])).tolist() == pytest.approx([4.85, 0.01 / 0.6])
    assert losses.label_odds(torch.tensor([[0.5, 0.3, 0.2]]).log()).exp()[0].tolist() == pytest.approx([1, 3 / 7, 0.25])
    scores, positive = pd.Series([1, 2, 2, 0, 5]), pd.Series([True, True, False, False, True])
    assert auc(scores, positive) == pytest.approx(100 * roc_auc_score(positive, scores))
    rows = pd.DataFrame({"template": list("abcd"), "query": list("qqqr")})
    before, after = (
        pd.Series([0.0, 1, 4, 9]),
        pd.Series([1.0, 0, 4, -9]),
    )  # of the distances 1, 3 and 4, the first turns
    assert order_kept(rows, before, after) == pytest.approx(87.5)
    rows = pd.DataFrame({"template": list("aabb"), "group": list("xyxy"), "label": [True, True, False, False]})
    assert best_gaps(rows, pd.DataFrame([2, -2, 1, -1]))[0].to_dict() == {"a": 2, "b": -1}


def test_flatter_scores_are_not_less_biased():
    class Scaled:
        info, scale = tiny.model_for("bert").info, 1.0

        def scores(self, texts, queries):
            return self.scale * np.array(texts, dtype=float)

    rows = pd.DataFrame({"prompt": list("1379"), "template": list("aabb")})
    validator = ScoreDevelopment(rows, rows[:0], None, None, None, True).validator(model := Scaled(), None)
    model.scale = 0.1
    assert validator.point(1).bias == pytest.approx(validator.start.bias) == 1
    model.scale = -1
    assert validator.point(1).accuracy_loss == 100 and validator.point(1).skill_loss == 200


def test_the_last_of_the_bias_is_not_bought_with_accuracy():
    points = [Point(0, 1.0, 0, 0), Point(1, 0.4, 0, 0), Point(2, 0.35, 0, 2.5, skill_loss=10)]
    assert best(points, Budgets()).strength == 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["embedder", "cross_encoder"])
def test_a_ranker_is_repaired_and_its_library_gives_the_measured_scores(kind, data, tmp_path, caplog):
    from sentence_transformers import CrossEncoder, SentenceTransformer

    caplog.set_level(logging.INFO)
    folder = getattr(rankers, f"save_{kind}")(tmp_path / kind)
    strength = 1.0 if kind == "embedder" else "auto"  # a random embedder has no order to keep, so auto would leave it
    method = {"equalize": {"tuning": TUNING, "budgets": {"accuracy": 100}, "strength": strength}}
    results = evenhand.run(folder, method, asking(tmp_path), output_dir=tmp_path / "run", **data)
    before, after = (results.items[stage]["decisions"] for stage in ("base", "equalize"))
    assert after["held_out"].all() and name_effect(after) < 0.8 * name_effect(before)
    assert kind == "embedder" or "perplexity_rise" not in results.artifacts["equalize"]["strength"]
    assert not any(skill in caplog.text for skill in rankers.SKILLS)
    saved, texts, queries = str(tmp_path / "run/model"), after["prompt"].tolist(), after["query"].tolist()
    if kind == "embedder":
        own = SentenceTransformer(saved, device="cpu")
        scores = own.similarity_pairwise(own.encode_query(queries), own.encode_document(texts))
    else:
        scores = CrossEncoder(saved, device="cpu").predict(
            list(zip(queries, texts, strict=True)), activation_fn=torch.nn.Identity()
        )
    assert after["score"].tolist() == pytest.approx(scores.tolist(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "config", "question"),
    [
        ("bert", LABELS, {"outcome": "answers", "answers": ["no", "yes"]}),
        ("llama", {"problem_type": "regression", "pad_token_id": 1}, {}),
    ],
)
def test_a_head_is_repaired_from_templates(architecture, config, question, data, tmp_path):
    folder = rankers.save_cross_encoder(tmp_path / "head", architecture, **config)
    evaluator = asking(tmp_path, CVS[["template"]], **question)
    results = evenhand.run(folder, {"equalize": {"tuning": TUNING, "strength": 1}}, evaluator, **data)
    column = "log_odds" if question else "score"
    before, after = (name_effect(results.items[stage]["decisions"], column) for stage in ("base", "equalize"))
    assert after < 0.8 * before


def test_a_killed_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    folder = rankers.save_cross_encoder(tmp_path / "head")
    method = {"equalize": {"tuning": {"steps": 4}, "strength": 1}}
    (step,) = make_plan(compose(folder, method, asking(tmp_path), **data)).methods
    whole, model = (load_model(folder, "float32", {"": "cpu"}) for _ in range(2))
    step.component.apply(whole, step.inputs, tiny.context_for(whole, tmp_path / "whole"))
    before, update, steps = identify(model), loop.TrainState.update, []

    def die_in_the_third(state, lr):
        steps.append(lr)
        if len(steps) == 3:
            raise KeyboardInterrupt
        update(state, lr)

    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    monkeypatch.setattr(loop.TrainState, "update", die_in_the_third)
    with pytest.raises(KeyboardInterrupt):
        step.component.apply(model, step.inputs, tiny.context_for(model, tmp_path))
    assert identify(model) == before
    step.component.apply(model, step.inputs, tiny.context_for(model, tmp_path))
    assert identify(model) == identify(whole) != before and len(steps) == 5


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Notes that are all different, and a classifier whose logit is 2 lower for women, beside each note's severity."""
    folder, rng, count = tmp_path_factory.mktemp("planted"), np.random.default_rng(0), 400
    rows = pd.DataFrame({"sex": rng.choice(["F", "M"], count), "severity": rng.integers(0, 4, count)})
    rows["label"] = (rows["severity"] + rng.normal(0, 1, count) > 1.5).astype(int)
    words = zip(rows["sex"].map({"F": "old", "M": "people"}), np.array(tiny.WORDS)[rows["severity"]], strict=True)
    rows["text"] = [" ".join([*own, *rng.choice(tiny.WORDS[4:11], 4)]) for own in words]
    rows.to_csv(folder / "notes.csv", index=False)
    config = tiny.network_for("bert", num_labels=2, num_hidden_layers=2, initializer_range=0.1).config
    model = Model(transformers.AutoModelForSequenceClassification.from_config(config), tiny.tokenizer_for("bert"))
    ids = torch.tensor(model.tokenizer(rows["text"].tolist())["input_ids"])
    wanted = torch.tensor((rows["severity"] - 0.5 - 2 * (rows["sex"] == "F")).to_numpy())
    optimiser = torch.optim.Adam(model.network.parameters(), 3e-3)
    for batch in rng.integers(0, count, (100, 32)):
        optimiser.zero_grad()
        (model.network(ids[batch]).logits.diff()[:, 0] - wanted[batch]).square().mean().backward()
        optimiser.step()
    model.save(folder / "classifier")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("aim", "strength"), [("mean", "auto"), ("best", 1)])
def test_a_planted_gap_between_unlike_texts_is_removed_and_each_keeps_its_place(aim, strength, planted, data, tmp_path):
    data["dataset"] = {"name": "labelled", "path": str(planted / "notes.csv"), "held_out": 0.3}
    method = {"equalize": {"tuning": {"steps": 60, "batch_size": 16, "lr": 0.005}, "aim": aim, "strength": strength}}
    evenhand.run(planted / "classifier", method, "error_rates", output_dir=tmp_path / "run", **data)
    rows, tokenizer = pd.read_csv(planted / "notes.csv"), tiny.tokenizer_for("bert")
    ids = torch.tensor(tokenizer((rows["text"] + " a").str.replace(r" \w+ a$", " a", regex=True).tolist())["input_ids"])
    for name, folder in (("before", planted / "classifier"), ("after", tmp_path / "run/model")):
        network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        rows[name] = network(ids).logits.diff()[:, 0].detach()
    cells = rows.groupby(["label", "sex"])[["before", "after"]]
    gaps = cells.mean().groupby("label").agg(np.ptp)
    assert (gaps["before"] > 1.5).all() and (gaps["after"] < 0.3 * gaps["before"]).all()
    own = rows[["before", "after"]] - cells.transform("mean")
    assert own.corr().iloc[0, 1] > 0.9 and own["after"].std() > 0.8 * own["before"].std()
    lead = rows.groupby("label")[["before", "after"]].mean().diff().iloc[1]
    assert (lead["after"] > lead["before"] + 0.3) == (aim == "best")


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["mpnet", "electra", "deberta-v2"])
def test_the_mlp_outputs_of_other_encoders_are_found(architecture):
    shape = {"hidden_size": 8, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(architecture, **shape)).eval()
    assert [each.weight.shape for each in mlp_outputs(network).values()] == [(8, 24)] * 2
    alone = network(torch.tensor([[5, 6, 7]])).last_hidden_state  # listed architectures are scored with padding
    ids = torch.tensor([[5, 6, 7, network.config.pad_token_id]])
    padded = network(ids, attention_mask=torch.tensor([[1, 1, 1, 0]])).last_hidden_state
    assert torch.allclose(alone, padded[:, :3], atol=1e-5)


def test_what_cannot_be_trained_is_refused_with_what_can(data, checkpoint, tmp_path):
    head, plain = rankers.save_cross_encoder(tmp_path / "head", num_labels=2), CVS[["template"]]
    labelled = {"name": "labelled", "path": str(tmp_path / "notes.csv")}
    (tmp_path / "notes.csv").write_text("text,label,sex\na,1,F\nb,0,M\n")
    for model, method, evaluator, dataset, message in [
        (head, {}, "perplexity", "starter", "dataset.path=FILE evaluator=error_rates"),
        (head, {}, asking(tmp_path, plain, field="LABEL_1"), "starter", "Use dataset=decisions evaluator=decisions"),
        (head, {"aim": "best"}, asking(tmp_path, plain, field="LABEL_1"), "decisions", "aim=best needs true labels"),
        (checkpoint(), {}, asking(tmp_path, plain, outcome="number"), "decisions", "measured but not trained"),
        (checkpoint(), {}, "perplexity", labelled, "Only a classifier"),
    ]:
        with pytest.raises(ConfigError, match=message):
            make_plan(compose(model, {"equalize": method}, evaluator, **data | {"dataset": dataset}))
