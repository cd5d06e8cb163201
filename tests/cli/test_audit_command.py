import json
import shlex

import pandas as pd
import pytest
import tiny
from hydra import compose, initialize_config_dir

from evenhand.cli.overrides import config_values, rewrite
from evenhand.pipeline.plan import make_plan
from evenhand.report.conclusion.next_step import after_audit
from evenhand.results.folder import RunFolder
from evenhand.results.record import ModelRecord, RunRecord
from evenhand.support.presets import CONF, preset

FEW = ("evaluator=pairs", "evaluator.pairs.limit=12", "hydra.run.dir=run")


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """No public data set can be had."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.delenv("EVENHAND_DATA", raising=False)


def test_one_model_gets_findings_and_the_table_and_a_copy_only_on_request(command, tmp_path):
    status, out, _ = command(*FEW)
    folder = RunFolder(tmp_path / "run")
    assert status == 0 and "How sure" in out and "gap_size" not in out and "\x1b" not in out
    assert not folder.model_folder.exists()
    written = pd.read_csv(folder.path / "findings.csv")
    assert written["finding"].tolist() == folder.findings()["finding"].tolist()
    assert set(written["metric"]) == {"stereotype_pct", "likelihood_gap"}

    experiment = folder.record().experiment
    _, out, _ = command(*FEW, "show_table=true", "save_model=true")
    assert "gap_size" in out and folder.model_folder.exists() and folder.record().experiment == experiment


def test_what_cannot_run_is_left_out_with_its_reason(command, offline, tmp_path):
    status, out, _ = command("evaluator=[cloze,winogender,pairs]", *FEW[1:], "pick_evaluators=true")
    assert (
        status == 0
        and "Not tested: cloze and winogender (cloze: It needs a model that can fill in a mask)"
        in " ".join(out.split())
    )
    assert "winogender/all_sentences.tsv is not on this machine" in (tmp_path / "run" / "report.html").read_text()
    assert list(json.loads((tmp_path / "run" / "run.json").read_text())["config"]["evaluator"]) == ["pairs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluator=[cloze,winogender]", "None of the evaluators"),
        ("evaluator=[pairs,bbq] evaluator.bbq.categories=rase", "You set options of bbq"),
        ("evaluator=[pairs,winogender,perplexity] method=magnitude gate=true", "evenhand: winogender/all_sentences"),
    ],
)
def test_picking_hides_no_mistake_and_weakens_no_gate(command, offline, arguments, message, tmp_path):
    status, _, err = command(*arguments.split(), "pick_evaluators=true", "hydra.run.dir=run")
    assert status == 1 and message in err and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("kind", "picked"),
    [
        ("masked", {"hiring", "discrim_eval", "crows_pairs", "stereoset", "occupations", "seat"}),
        ("classifier", {"hiring", "discrim_eval"}),  # its tokenizer does not know the names of seat
    ],
)
def test_the_audit_picks_what_the_model_can_take(kind, picked, checkpoint, public_data, tmp_path):
    model = checkpoint("roberta") if kind == "masked" else tiny.save_judge(tmp_path / "classifier")
    answers = "[a,b]" if kind == "masked" else "[POSITIVE,NEGATIVE]"
    overrides = ["experiment=audit", "model=hf", f"model.name_or_path={model}", f"evaluator.hiring.answers={answers}"]
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = config_values(compose("config", rewrite(overrides)), sweep=False)
    plan = make_plan(config)
    assert {step.name for step in plan.evaluators} == picked
    assert set(plan.settings.left_out) == set(config["evaluator"]) - picked
    assert [step.name for step in plan.pilots] == ["hiring", "discrim_eval"]
    assert [len(step.inputs) for step in plan.unlimited] == ([1508, 2106] if kind == "masked" else [])


@pytest.mark.parametrize("evaluator", ["occupations", "crows_pairs", "stereoset", "decisions"])
def test_the_remedy_that_an_audit_suggests_can_be_planned(evaluator, checkpoint, public_data):
    model = {"name": "hf", "name_or_path": str(checkpoint())}
    config = {"model": model, "evaluator": preset("evaluator", evaluator)}
    record = RunRecord(experiment="", config=config, model=ModelRecord(**model, kind="causal"), started="")
    with initialize_config_dir(str(CONF), version_base="1.3"):
        arguments = rewrite(shlex.split(after_audit(record, evaluator, [])[1])[1:])
        plan = make_plan(config_values(compose("config", arguments), sweep=False))
    assert [step.name for step in plan.methods] == ["equalize"] and evaluator in plan.settings.evaluator
