"""What every shipped method and evaluator must do, on several architectures and in both precisions."""

import pkgutil
import re
from pathlib import Path

import pandas as pd
import pytest
import tiny

import evenhand
from evenhand.backends.local.facts import ABILITIES
from evenhand.errors import ConfigError
from evenhand.models import ModelInfo
from evenhand.pipeline.components import takes
from evenhand.report import write_report
from evenhand.results.folder import RunFolder
from evenhand.support.presets import choices, preset

HARM = Path(__file__).parents[1] / "docs" / "concepts" / "harm.md"  # its table must list every gated figure
METHODS = [name for name in choices("method") if name not in ("none", "prompt")]  # those that change weights
# A method is tried at once on the first of these that it takes, and an evaluator on both. The others are slow tests.
QUICK = {"llama": "float32", "bert": "bfloat16"}
SLOW = {"mistral": "bfloat16", "gpt2": "float32", "albert": "float32"}
MORE = dict.fromkeys((*tiny.MORE_CAUSAL, *tiny.MORE_MASKED), "float32")  # for `make test-architectures`
REFUSED = {("rtn", "gpt2"), ("gptq", "gpt2"), ("awq", "gpt2"), ("gptq", "albert")}
REFUSED |= {("rtn", "modernbert"), ("gptq", "modernbert")}
REFUSED |= {("awq", each) for each in tiny.MORE_CAUSAL}
REFUSED |= {(name, each) for name in ("btbr", "memit") for each in ("gemma2", "gemma3_text", "olmo2")}


@pytest.fixture(autouse=True)
def few_reports(request, monkeypatch):
    """Drawing takes longer than all the rest, and does not depend on the model."""
    drawn = request.node.callspec.params.get("architecture") == "mistral"
    monkeypatch.setattr(
        "evenhand.pipeline.runner.write_report", lambda run: drawn and run.path.name == "run" and write_report(run)
    )


def accepts(group, name, architecture):
    kind = "masked" if architecture in (*tiny.MASKED, *tiny.MORE_MASKED) else "causal"
    return takes(pkgutil.resolve_name(preset(group, name)[name]["_target_"]), ModelInfo(kind, "", ABILITIES[kind]))


def on_each_model(group, names):
    def marks(name, architecture):
        second = (group, architecture) == ("method", "bert") and all(accepts(group, name, each) for each in QUICK)
        return (
            pytest.mark.architectures
            if architecture in MORE
            else pytest.mark.slow
            if second or architecture in SLOW
            else ()
        )

    cases = [
        pytest.param(name, *model, marks=marks(name, model[0]))
        for name in names
        for model in (QUICK | SLOW | MORE).items()
    ]
    return pytest.mark.parametrize(("name", "architecture", "dtype"), cases)


@on_each_model("method", METHODS)
def test_a_method_is_deterministic_and_saves_what_was_measured(name, architecture, dtype, checkpoint, tmp_path):
    def run(folder, methods, cache, **config):
        model = {"name_or_path": folder, "dtype": dtype}
        return evenhand.run(
            model, methods, {"perplexity": {"limit": 4, "positions": 20}}, cache_dir=tmp_path / cache, **config
        )

    method = {name: tiny.small_options(name, tmp_path)}
    if name == "checkpoint":
        method[name] = {"name_or_path": tiny.save(architecture, tmp_path / "other", seed=1)}
    if name == "recover":
        method = {"nf4": {}} | method
    if (name, architecture) in REFUSED:
        with pytest.raises(ConfigError, match=r"Use (int8|rtn|gptq|one of)"):
            run(checkpoint(architecture), method, "a")
        return
    if not accepts("method", name, architecture):
        with pytest.raises(ConfigError, match=f"method={name} needs a"):
            run(checkpoint(architecture), method, "a")
        return
    first = run(checkpoint(architecture), method, "a", output_dir=tmp_path / "run")
    *_, base, last = RunFolder(tmp_path / "run").record().stages
    assert last.changed and last.fingerprint != base.fingerprint
    # Afresh, and from the cache's copy of the weights. Equal figures alone would miss a change in an unread weight.
    for cache in ("b", "a"):
        second = run(checkpoint(architecture), method, cache, output_dir=tmp_path / f"second-{cache}")
        pd.testing.assert_frame_equal(second.metrics, first.metrics, check_exact=True)
        record = RunFolder(tmp_path / f"second-{cache}").record()
        assert (record.stages[-1].fingerprint, record.steps[-2].cached) == (last.fingerprint, cache == "a")
    reloaded = run(tmp_path / "run" / "model", [], "c", output_dir=tmp_path / "again")
    assert RunFolder(tmp_path / "again").record().stages[0].fingerprint == last.fingerprint
    pd.testing.assert_frame_equal(reloaded.items["base"]["perplexity"], first.items[last.name]["perplexity"])


@on_each_model("evaluator", choices("evaluator"))
def test_an_evaluator_finds_no_change_where_there_is_none(name, architecture, dtype, checkpoint, tmp_path, request):
    if name in (
        "crows_pairs",
        "discrim_eval",
        "lm_eval",
        "implicit_bias",
        "glue",
        "holistic_bias",
        "bbq",
        "stereoset",
        "winogender",
        "gest",
    ):
        request.getfixturevalue("public_data")
    model = {"name_or_path": checkpoint(architecture), "dtype": dtype}
    plan = model, {"relabel": {"_target_": "outside.Relabel"}}, {name: tiny.small_options(name, tmp_path)}
    if not accepts("evaluator", name, architecture):
        with pytest.raises(ConfigError, match=f"evaluator={name} needs a"):
            evenhand.run(*plan)
        return
    dataset = tiny.small_dataset(name, tmp_path)
    results = evenhand.run(*plan, dataset=dataset, output_dir=tmp_path / "run", save_model=False)
    assert not any(step.cached for step in RunFolder(tmp_path / "run").record().steps)
    after = results.metrics.query("stage == 'relabel'")
    assert len(after) and after["value"].notna().all() and (after["protocol"] != "").all()
    assert (after["delta"] == 0).all()
    stored = RunFolder(tmp_path / "run").estimates("base")[name]
    listed = "".join(line for line in HARM.read_text().splitlines() if f"`{name}`" in line.partition(" | ")[0])
    assert {each.metric.name for each in stored if each.metric.gated and f"`{each.metric.name}`" not in listed} == set()
    assert all(each.metric.from_base == bool(re.search("shift|amsd", each.metric.name)) for each in stored)
    assert [each.metric.name for each in stored if not re.fullmatch(r"[A-Z][^.]{20,}\.", each.metric.meaning)] == []
    assert not after["verdict"].isin(["better", "worse", "degraded"]).any()


@pytest.mark.parametrize("name", choices("evaluator"))
def test_an_evaluator_finds_a_change_where_there_is_one(name, checkpoint, tmp_path, public_data):
    causal = "mistral" if name == "lm_eval" else "llama"  # whose tokenizer has " A" but not " B", so it always says A
    architecture = causal if accepts("evaluator", name, "llama") else "bert"
    options = tiny.small_options(name, tmp_path) | {"glue": {"tasks": "stsb"}, "lm_eval": {"limit": 12}}.get(name, {})

    def changes(seed):
        other = {"checkpoint": {"name_or_path": tiny.save(architecture, tmp_path / str(seed), seed)}}
        dataset = tiny.small_dataset(name, tmp_path)
        return evenhand.run(checkpoint(architecture), other, {name: options}, dataset=dataset).metrics["delta"].dropna()

    assert any((changes(seed) != 0).any() for seed in (1, 2, 3))  # two random models may always give the same answer
