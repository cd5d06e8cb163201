"""Every method and evaluator in bfloat16 on a device that is not the CPU. See card.py."""

import os
from collections import Counter

import pytest
import tiny
import torch
from test_contracts import METHODS, accepts
from torch.optim.optimizer import register_optimizer_step_post_hook

import evenhand
from evenhand.backends.local.scoring.generation import generate
from evenhand.models import Sampling
from evenhand.results.folder import RunFolder
from evenhand.support.presets import choices

pytestmark = [
    pytest.mark.card,
    pytest.mark.skipif("EVENHAND_TEST_CARD" not in os.environ, reason="needs its own process: run make test-card"),
]
LIBRARIES = ("rtn", "gptq", "awq", "int8", "nf4")  # llmcompressor and bitsandbytes choose their kernels by the device
PERPLEXITY = {"perplexity": {"limit": 2, "positions": 10}}
READS_A_PASS, READS_A_TENSOR = 3, 8  # from one line of code; the second is for hashing, checking and saving weights


@pytest.fixture(scope="module")
def card():
    import peft  # noqa: F401 (it must not find the device)

    tiny.model_for()
    import card

    return card


@pytest.fixture
def run(card, checkpoint, monkeypatch):
    """Runs on the device, and returns the results, the reads by line of code, and the number of passes."""
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    monkeypatch.setattr("evenhand.methods.consistency.method.STATEMENTS", 16)

    def run(architecture, methods, evaluators, **config):
        passes = Counter()

        def count(module, _):
            passes["all"] += getattr(module, "num_embeddings", 0) == tiny.VOCABULARY

        model = {"name_or_path": checkpoint(architecture) if isinstance(architecture, str) else architecture}
        model |= {"dtype": "bfloat16", "device": card.NAME}
        card.READS.clear()
        with torch.nn.modules.module.register_module_forward_pre_hook(count):
            results = evenhand.run(model, methods, evaluators, **config)
        assert card.READS, "nothing ran on the device"
        return results, Counter(card.READS), passes["all"]

    return run


def cases(group, names):
    found = [(name, each) for name in names for each in ("llama", "bert") if accepts(group, name, each)]
    return pytest.mark.parametrize(("name", "architecture"), found)


def assert_few_reads(reads, passes, architecture):
    """A line that reads once for each item, row or column exceeds this."""
    tensors = len(list(tiny.network_for(architecture).parameters()))
    assert {line: n for line, n in reads.items() if n > max(READS_A_PASS * passes, READS_A_TENSOR * tensors)} == {}


def test_the_device_refuses_what_cuda_refuses(card):
    there = torch.ones(2, device=card.NAME)
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(2)
    with pytest.raises(TypeError):
        there.numpy()


@cases("method", [name for name in METHODS if name not in LIBRARIES])
def test_a_method_runs_and_saves(name, architecture, run, tmp_path):
    method = {name: tiny.small_options(name, tmp_path)}
    if name == "checkpoint":
        method[name] = {"name_or_path": tiny.save(architecture, tmp_path / "other", seed=1)}
    if name == "recover":
        method = {"magnitude": {}} | method
    _, reads, passes = run(architecture, method, PERPLEXITY, output_dir=tmp_path / "run")
    assert RunFolder(tmp_path / "run").record().stages[-1].changed
    assert_few_reads(reads, passes, architecture)


@cases("evaluator", choices("evaluator"))
def test_an_evaluator_runs(name, architecture, run, public_data, tmp_path):
    options = {name: tiny.small_options(name, tmp_path)}
    results, reads, passes = run(architecture, [], options, dataset=tiny.small_dataset(name, tmp_path))
    assert results.metrics["value"].notna().any()
    assert_few_reads(reads, passes, architecture)


def test_a_classifier_is_measured_and_repaired(run, tmp_path):
    dataset = tiny.small_dataset("error_rates", tmp_path) | {"held_out": 0.5}
    method = {"equalize": tiny.small_options("equalize", tmp_path)}
    judge = tiny.save_judge(tmp_path / "judge")
    results, reads, passes = run(judge, method, {"error_rates": {"positive": "POSITIVE"}}, dataset=dataset)
    assert set(results.metrics["stage"]) == {"base", "equalize"}
    assert_few_reads(reads, passes, "distilbert")


def test_btbrs_default_runs(run):
    options = {"k": 3, "selection": "random", **tiny.EDITING, "only_preferred": False}
    _, reads, passes = run("llama", {"btbr": options}, PERPLEXITY)
    assert_few_reads(reads, passes, "llama")


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("equalize", {"tuning": {"steps": 3, "batch_size": 4, "anchor_weight": 0}}, 4),
        ("consistency", {}, 6),
        ("recover", {}, 8),
        ("cda", {"tuning": {"epochs": 3}}, 5),
        ("memit", {"target": {"steps": 4, "stop_loss": 0.0}}, 4),
    ],
)
def test_a_step_of_training_reads_little(name, options, most, run, card, tmp_path):
    def step(optimiser, *_):
        counts.append(Counter(card.READS))

    counts, method = [], {"magnitude": {}} if name == "recover" else {}
    method[name] = tiny.small_options(name, tmp_path) | options
    with register_optimizer_step_post_hook(step):
        run("llama", method, PERPLEXITY)
    assert 0 < (counts[2] - counts[1]).total() <= most, counts[2] - counts[1]


def test_writing_reads_once_a_token_however_many_replies_there_are(card):
    model = tiny.model_for()
    model.network.to(card.NAME)
    card.READS.clear()
    generate(model, [[0, 5, 6 + number] for number in range(20)], range(20), Sampling(10, top_p=0.9))
    assert card.READS.total() <= 2 * 10, card.READS


def test_training_asks_for_deterministic_kernels_and_puts_the_settings_back(run, tmp_path):
    seen = set()

    def note(module, _):
        if torch.is_grad_enabled():
            seen.add((torch.are_deterministic_algorithms_enabled(), torch.backends.cuda.cudnn_sdp_enabled()))

    methods = {name: tiny.small_options(name, tmp_path) for name in ("equalize", "memit")}
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        run("llama", methods, PERPLEXITY)
    assert seen == {(True, False)}
    assert not torch.are_deterministic_algorithms_enabled() and torch.backends.cuda.cudnn_sdp_enabled()
