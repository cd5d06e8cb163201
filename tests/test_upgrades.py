"""A stored figure belongs to today's code and to the model's files as they are today."""

import shutil
from pathlib import Path

import peft
import pytest
import tiny
import torch
from servers import Scripted, chat_model, choice, write_gguf
from test_runner import computed, outside

import evenhand
from evenhand.api import compose
from evenhand.backends.local.identity import identify
from evenhand.errors import StorageError
from evenhand.evaluators.pairs import Pairs
from evenhand.pipeline.plan import make_plan
from evenhand.pipeline.provenance import made_with
from evenhand.pipeline.stages import Stages
from evenhand.results import sources
from evenhand.results.folder import RunFolder

NORMS = outside("Norms")
PAIRS = {"pairs": {"limit": 4}}
SWEEP = ["-m", "--config-dir", Path(__file__).parent / "conf", "evaluator=norms", "seed=0"]


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edits a file in a copy of the package, which then stands for the installed one."""
    copy = shutil.copytree(sources._ROOT, tmp_path / "evenhand", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(sources, "_ROOT", copy)

    def append(name):
        (copy / name).write_text((copy / name).read_text() + "\n# edited")
        sources.reporting_code.cache_clear()

    yield append
    sources.reporting_code.cache_clear()


def test_an_edit_of_shared_code_measures_again_in_the_same_folder(edit, checkpoint, tmp_path, no_reports):
    def run():
        evenhand.run(checkpoint("bert"), [], PAIRS, output_dir=tmp_path / "run", save_model=False)
        return computed(tmp_path / "run"), len(list((tmp_path / "cache" / "items").iterdir()))

    steps, entries = run()
    edit("report/plots.py")
    assert run() == ([], entries) and steps == ["base", "base/pairs"]
    edit("prompting/decisions.py")
    assert run() == (steps, 2 * entries) and entries > 1  # the entries that the evaluator itself stores are new too


def test_a_sweep_repeats_its_finished_jobs_after_an_edit(edit, command, tmp_path):
    assert command(*SWEEP)[0] == 0
    edit("methods/editing/solvers.py")
    status, out, _ = command(*SWEEP)
    (root,) = (tmp_path / "outputs" / "multirun").iterdir()
    assert status == 0 and "0 of them finished" in out and computed(root / "0") == ["base", "base/norms"]
    assert "1 of them finished" in command(*SWEEP, "dry_run=true")[1]
    edit("report/conclusion/words.py")  # a folder holds the conclusion too
    assert "0 of them finished" in command(*SWEEP, "dry_run=true")[1]


def test_a_failed_runs_replies_are_kept_for_the_same_code_only(edit):
    def journal():
        stages = Stages(make_plan(compose(server.spec(), [], {"decisions": {"people": "starter_names"}})), None)
        with stages.running():
            return stages.journal

    with Scripted(lambda *_: choice("Yes")) as server:
        first = journal()
        assert journal() == first
        edit("backends/served/protocol.py")
        assert journal() != first


def loading_more(monkeypatch):
    """As a release does in which `load` gives one more column."""
    load = Pairs.load
    monkeypatch.setattr(Pairs, "load", lambda *given: load(*given).assign(new=1))


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_upgrade_that_loads_more_keeps_its_folder_and_takes_no_others(
    in_memory, edit, tmp_path, monkeypatch, no_reports
):
    def run(evaluators=PAIRS, seed=0, **config):
        model = tiny.model_for(seed=seed)
        named = {"model": model.network, "tokenizer": model.tokenizer} if in_memory else {"model": tmp_path / "model"}
        evenhand.run(**named, evaluators=evaluators, output_dir=tmp_path / "run", save_model=False, **config)

    tiny.save("llama", tmp_path / "model")
    run()
    folder = RunFolder(tmp_path / "run")
    record = folder.record()
    del record.config["evaluator"]["pairs"]["margin"]  # as if the option were new
    folder.write_record(record)
    loading_more(monkeypatch)
    with pytest.raises(StorageError, match="different experiment"):  # with the same code, the data must have changed
        run()
    edit("evaluators/pairs.py")
    for other in ({"pairs": {"limit": 5}}, {"pairs": {"limit": 4, "margin": 9}}):
        with pytest.raises(StorageError, match="different experiment"):
            run(other)
    run()
    assert folder.record().experiment != record.experiment

    edit("evaluators/pairs.py")
    folder.write_record(folder.record().model_copy(update={"ended": "2020-01-01T00:00:00+00:00"}))
    tiny.save("llama", tmp_path / "model", seed=1)
    with pytest.raises(StorageError, match="different experiment"):
        run(seed=1)


def test_a_template_in_a_subfolder_is_read_again_when_it_changes(tmp_path):
    model = chat_model()
    model.tokenizer.chat_template = {"default": model.tokenizer.chat_template, "tool_use": "One"}
    model.save(tmp_path / "model")

    def fingerprint(name):
        evenhand.run(tmp_path / "model", [], NORMS, output_dir=tmp_path / name, save_model=False)
        return RunFolder(tmp_path / name).record().stages[0].fingerprint

    first = fingerprint("first")
    (tmp_path / "model" / "additional_chat_templates" / "tool_use.jinja").write_text("Two")
    assert fingerprint("second") != first


@pytest.mark.parametrize("form", ["hub", "adapter", "its base", "gguf's base", "judge", "later stage"])
def test_a_new_file_of_any_of_a_runs_models_changes_its_keys(form, checkpoint, tmp_path, monkeypatch):
    own = tiny.save_judge(tmp_path / "own") if form == "judge" else tiny.save("llama", tmp_path / "own")
    model, methods, evaluators = str(checkpoint()), [], NORMS
    if form == "hub":  # under one commit, a file may arrive later
        model = "someone/model"
        monkeypatch.setattr("evenhand.models.hub.locate", lambda *_: (own, "commit"))
        monkeypatch.setattr("evenhand.models.hub.locate_adapter", lambda *_: None)
    elif form in ("adapter", "its base"):
        peft.get_peft_model(tiny.network_for("llama"), peft.LoraConfig()).save_pretrained(tmp_path / "adapter")
        model = {"name_or_path": str(tmp_path / "adapter"), "base": str(own)}
    elif form == "gguf's base":
        model = {"name_or_path": str(write_gguf(chat_model(), tmp_path / "tiny.gguf")), "base": str(own)}
    elif form == "judge":
        evaluators = {"completions": {"judge": str(own), "people": "starter_names", "limit": 2}}
    else:
        methods = {"checkpoint": {"name_or_path": str(own)}}

    def hashed():
        return made_with(make_plan(compose(model, methods, evaluators)))

    folder, before = tmp_path / "adapter" if form == "adapter" else own, hashed()
    (folder / "README.md").write_text("A note.")
    assert hashed() == before
    (folder / "added_tokens.json").write_text("{}")
    assert hashed() != before


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [("generation_config", "forced_bos_token_id", 5), ("tokenizer", "clean_up_tokenization_spaces", True)],
)
def test_a_models_settings_are_in_its_fingerprint(part, name, value):
    model = tiny.model_for()
    before = identify(model).fingerprint
    setattr(model.tokenizer if part == "tokenizer" else model.network.generation_config, name, value)
    assert identify(model).fingerprint != before


def test_a_users_own_layer_is_in_the_key_of_a_model_in_memory():
    def gaps(factor):
        class Activation(torch.nn.Module):
            def forward(self, values):
                return factor * values

        model = tiny.model_for()
        model.network.model.layers[0].mlp.act_fn = Activation()
        return evenhand.run(model.network, [], PAIRS, tokenizer=model.tokenizer).metrics["value"].dropna().tolist()

    assert gaps(1) != gaps(5)
