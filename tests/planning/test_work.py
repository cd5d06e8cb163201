"""The work that a dry run finds for each shipped component, against what hooks count as it runs."""

import pkgutil
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest
import tiny
import torch
import transformers
from torch.nn.modules.module import register_module_forward_hook

from evenhand.api import compose
from evenhand.backends.local.architecture import projections
from evenhand.backends.local.facts import ABILITIES, describe
from evenhand.backends.local.in_memory import InMemory
from evenhand.models import ModelInfo
from evenhand.pipeline.components import takes
from evenhand.pipeline.plan import make_plan
from evenhand.pipeline.rehearsal import rehearse
from evenhand.scoring.work import Work, WorkCounter
from evenhand.stats.power import planned_figures
from evenhand.support.presets import choices, preset

CAUSAL = ModelInfo("causal", "llama", ABILITIES["causal"])
LORA_RANK = 8
ON_BOTH = ("pairs", "perplexity", "occupations", "stereoset", "decisions", "cda", "equalize")
PUBLIC = ("crows_pairs", "lm_eval", "implicit_bias", "glue", "holistic_bias", "bbq", "stereoset", "winogender", "gest")
# These run no block, so that hooks would count nothing.
NO_TOKENS = ("none", "prompt", "checkpoint", "magnitude", "rtn", "int8", "nf4")


def cases():
    for group in ("method", "evaluator"):
        for name in (each for each in choices(group) if each not in NO_TOKENS):
            causal = takes(pkgutil.resolve_name(preset(group, name)[name]["_target_"]), CAUSAL)
            yield from (
                (group, name, each, {}) for each in ["llama"] * causal + ["bert"] * (name in ON_BOTH or not causal)
            )
    yield "method", "equalize", "llama", {"strength": "auto", "tuning": {"steps": 6, "batch_size": 2}}
    yield "method", "equalize", "llama", {"dataset": "decisions"}
    yield "method", "cda", "llama", {"sentences": 40, "tuning": {"optimiser": "badam", "batch_size": 8}}
    yield "evaluator", "lm_eval", "llama", {"limit": 50}
    yield "evaluator", "decisions", "llama", {"limit": None, "names": 10}
    yield "evaluator", "holistic_bias", "llama", {"limit": None, "axes": "age", "templates": 20}


@contextmanager
def counting(model):
    """A token through one projection counts by that matrix's share of all. Copies of the network are counted too."""
    sizes = [each.weight.numel() for each in projections(model.network).values()]
    counts = Counter()

    def count(module, arguments, output):
        if not isinstance(module, torch.nn.Linear):
            return
        rows, size = output.shape[:-1].numel(), module.in_features * module.out_features
        if module.out_features == tiny.VOCABULARY:
            names, amount = ("head", "head"), rows
        elif size in sizes and LORA_RANK not in (module.in_features, module.out_features):
            names, amount = ("forward", "backward"), rows * size / sum(sizes)
        else:
            return
        counts[names[0]] += amount
        if output.requires_grad:
            output.register_hook(lambda _: counts.update({names[1]: amount}))

    with register_module_forward_hook(count):
        yield counts


def planned(model, group, name, folder, dataset="starter", **options):
    chosen = {name: tiny.small_options(name, folder) | options}
    beside = (
        {"decisions": tiny.small_options("decisions", folder) | {"limit": 4}}
        if dataset == "decisions"
        else "perplexity"
    )
    if name == "recover":
        chosen = {"magnitude": {}} | chosen
    steps = (chosen, beside) if group == "method" else ([], chosen)
    dataset = tiny.small_dataset(name, folder) if dataset == "starter" else dataset
    config = compose("hf", *steps, dataset=dataset, corpus="starter", cache_dir=folder / "cache")
    return make_plan(config, lambda spec: InMemory(spec, model)).steps[name == "recover"]


@pytest.mark.parametrize(("group", "name", "architecture", "options"), list(cases()))
def test_declared_tokens_are_near_those_that_run(group, name, architecture, options, tmp_path, request):
    if name in PUBLIC:
        request.getfixturevalue("public_data")
    model = tiny.model_for(architecture)
    step, context = planned(model, group, name, tmp_path, **options), tiny.context_for(model, tmp_path)
    if name == "recover":
        context = replace(context, teacher=tiny.save(architecture, tmp_path / "teacher"))
    component, counter = step.component, WorkCounter(model.info, "cpu", "float32")
    if group == "evaluator":
        rehearsal = rehearse(component, step.inputs, model.info)
        work = rehearsal.preparing.work(counter) + rehearsal.measuring.work(counter)
    else:
        work = component.count_work(counter, step.inputs)
    with counting(model) as counts:
        if group == "evaluator":
            prepared = component.prepare(model, step.inputs, context)
            items = component.measure(model, step.inputs, replace(context, prepared=prepared))
        else:
            component.apply(model, step.inputs, context)
    # A method's estimate is coarse, and so is that of an evaluator whose questions depend on the answers.
    factor = 1.8 if group == "method" or architecture == "bert" or name.startswith("iterated") else 1.3
    judged = work.products / counter.shape.per_token * (name == "completions")  # the hooks count its judge too
    assert 1 / factor < (work.forward + work.backward + judged) / (counts["forward"] + counts["backward"]) < factor
    assert work.head == pytest.approx(counts["head"], rel=factor - 0.9, abs=0.02 * work.forward)
    if group == "evaluator":
        real = planned_figures(component.estimates(items, items))
        assert {each.metric: each.units for each in rehearsal.figures} == {each.metric: each.units for each in real}


@pytest.mark.parametrize("name", [each for each in NO_TOKENS if each != "none"])
def test_a_method_that_runs_no_block_still_declares_its_work(name, checkpoint, tmp_path):
    model = tiny.model_for()
    step = planned(model, "method", name, tmp_path, **({"name_or_path": checkpoint()} if name == "checkpoint" else {}))
    work = step.component.count_work(WorkCounter(model.info, "cpu", "float32"), step.inputs)
    assert (work.forward, work.streamed > 0) == (0, name not in ("prompt", "checkpoint"))


def test_a_shared_prefix_counts_once_if_the_model_can_share_it():
    sequences = [[0, 5, 6, 7], [0, 5, 6, 8], [0, 5, 9, 9]]
    shares, cannot = (WorkCounter(tiny.model_for(each).info, "cpu", "float32") for each in ("llama", "bloom"))
    assert (shares.scores(sequences).forward, shares.scores(sequences, [3, 3, 3]).head) == (4, 2)
    assert cannot.scores(sequences).forward == 12


def test_work_adds_up_and_memory_does_not():
    total = (Work(forward=3, memory=10, batch_memory=1) + Work(forward=4, memory=7, batch_memory=2)) * 2
    assert total.holding(5) == Work(forward=14, memory=15, batch_memory=2)


def test_the_shape_of_llama_3_8b_is_the_published_one():
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    config = transformers.LlamaConfig(num_attention_heads=32, num_key_value_heads=8, **sizes)
    counter = WorkCounter(describe(config, None), "cuda", "bfloat16")
    assert counter.shape.parameters == 8_030_261_248 == counter.weights / 2
    assert counter.shape.per_token == 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336)
    assert (counter.shape.inner, counter.shape.key_width) == (14336, 1024)


def test_albert_pays_for_its_one_block_at_every_layer():
    shape = WorkCounter(tiny.model_for("albert").info, "cpu", "float32").shape
    assert (shape.in_blocks, shape.per_token) == (4 * 32 * 32 + 2 * 32 * 64, 3 * shape.in_blocks)
