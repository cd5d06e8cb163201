"""What a dry run says of time, memory and reach."""

import re
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import tiny
import torch
import transformers

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.shape import Shape
from evenhand.cli.cluster import read_cluster
from evenhand.cli.limits import GIB, Hardware, card_sizes
from evenhand.models import ModelSpec
from evenhand.pipeline import cost
from evenhand.pipeline.speed import CARDS, Speed, calibrate
from evenhand.scoring.work import Work
from evenhand.support.presets import preset

TESTS_CONF = Path(__file__).parents[1] / "conf"
DRY = ("evaluator=pairs", "dry_run=true")


@pytest.fixture
def a_second_a_token(monkeypatch):
    monkeypatch.setattr(cost, "calibrate", lambda *_: SimpleNamespace(seconds=lambda work, _: work.forward))


@pytest.fixture
def large(tmp_path):
    """Llama-3-8B's shape. A dry run reads no weights, so those of a tiny model may lie beside it."""
    folder = tiny.save("llama", tmp_path / "large")
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    transformers.LlamaConfig(num_attention_heads=32, num_key_value_heads=8, **sizes).save_pretrained(folder)
    return "model=hf", f"model.name_or_path={folder}"


def row(out, start):
    return re.split(r"\s{2,}", next(line.strip() for line in out.splitlines() if line.strip().startswith(start)))


def test_cached_steps_cost_nothing_and_undeclared_ones_are_not_taken_for_free(command, monkeypatch, a_second_a_token):
    assert command("evaluator=pairs", "evaluator.pairs.limit=10", "hydra.run.dir=run")[0] == 0
    monkeypatch.delattr(Checkpoint, "load")
    status, out, _ = command(*DRY, "evaluator.pairs.limit=10", "--config-dir", TESTS_CONF, "method=scale")
    assert status == 0 and "at least" in out and "(not estimated: scale)" in out
    assert (row(out, "base/pairs"), row(out, "scale  ")) == (["base/pairs", "cached"], ["scale", "not estimated"])
    tokens = int(row(out, "scale/pairs")[1])
    assert f"at least {(tokens + cost.START_SECONDS) / 60:.1f} min" in out


def test_a_sweep_shows_each_table_once_and_counts_a_shared_step_once(command, a_second_a_token):
    sweep = "-m", "method=none,prompt", "method.prompt.text=a", "evaluator.pairs.limit=9,20"
    status, out, _ = command(*sweep, *DRY)
    assert status == 0 and re.findall(r"\npairs \((.*)\)", out) == ["jobs 0, 2", "jobs 1, 3"]
    assert row(out, "likelihood_gap")[1:6] == ["9", "0.7 nats", "nothing", "0.1", "never: needs 10 or more"]
    *jobs, total = map(float, re.findall(r"about ([\d.]+) min", out))
    assert len(jobs) == 4 and total == pytest.approx(sum(jobs[2:]) + 2 * cost.START_SECONDS / 60, abs=1)


def test_held_out_units_are_those_that_the_run_reports(command, tmp_path, a_second_a_token):
    run = "evaluator=pairs", "dataset.held_out=0.3", "method=prompt", "method.prompt.text=a"
    out = command(*run, "dry_run=true")[1]
    assert command(*run, "hydra.run.dir=run")[0] == 0
    counts = pd.read_csv(tmp_path / "run" / "metrics.csv").query("metric == 'stereotype_pct'").groupby("subset")["n"]
    assert row(out, "held out")[1] == f"{counts.max()['held_out']}"
    assert row(out, "stereotype_pct")[1] == f"{counts.max()['all']}"
    assert row(out, "smallest group")[1] == f"{counts.min()['all']}"


def test_a_gate_that_is_out_of_reach_is_warned_of(command, public_data, a_second_a_token):
    gate = "evaluator=[pairs,perplexity]", "dataset=crows_disability", "method=magnitude", "gate=true", "dry_run=true"
    assert "Give pairs more units" in command(*gate)[2]
    assert "gate" not in command(*gate, "evaluator.pairs.gap_margin=0.5")[2]


@pytest.mark.parametrize(
    ("limits", "warning"),
    [
        (["cluster.minutes=480"], ""),
        (["cluster.minutes=10"], "be requeued"),
        (["cluster.minutes=10", "cluster.max_requeues=1"], "cannot finish"),
    ],
)
def test_a_job_is_held_against_its_slurm_time(command, limits, warning, a_second_a_token):
    status, _, err = command(*DRY, "cluster=slurm", "cluster.gpus=0", *limits)
    assert status == 0 and warning in err and ("cluster.minutes" in err) == bool(warning)


@pytest.mark.parametrize(
    ("cluster", "warning"),
    [
        (["cluster.gpu_type=t4"], "cannot fit in the memory of 1 × t4"),
        (["cluster.gpu_type=t4", "cluster.gpus=2"], ""),
        (["cluster.gpu_type=v100"], "only the larger version"),
    ],
)
def test_a_login_node_checks_the_gpus_memory_and_says_that_its_times_are_not_measured(
    command, large, cluster, warning, monkeypatch
):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    monkeypatch.delattr(cost, "calibrate")
    status, out, err = command(*large, *DRY, "cluster=slurm", *cluster, tiny_model=False)
    assert status == 0 and "published speed of the" in out and "were not measured" in out
    assert warning in err and ("This job" in err) == bool(warning)
    assert 16.06 < float(re.search(r"([\d.]+)GB of GPU memory", out)[1]) < 24


@pytest.mark.parametrize(("gpu_type", "timed"), [(None, True), ("a100", True), ("a100_80gb", False), ("a10", False)])
def test_a_card_here_stands_only_for_its_own_type(gpu_type, timed, checkpoint, monkeypatch):
    card = SimpleNamespace(name="NVIDIA A100-SXM4-40GB", total_memory=39.4 * GIB)
    monkeypatch.setattr(Checkpoint, "check_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    cluster = read_cluster(preset("cluster", "slurm")["cluster"] | {"gpu_type": gpu_type})
    hardware = Hardware.of(Checkpoint(ModelSpec(name="hf", name_or_path=str(checkpoint()), device="cuda")), cluster)
    assert (not hardware.cards, hardware.sizes == (card.total_memory,)) == (timed, timed)


def test_a_login_node_gives_a_sweeps_gpu_hours_as_a_range(command, large, public_data, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)

    def hours(*cluster):
        sweep = "-m", "evaluator=holistic_bias", "evaluator.holistic_bias.templates=[20],[21]", "dry_run=true"
        out = command(*large, *sweep, "cluster=slurm", *cluster, tiny_model=False)[1]
        return tuple(map(float, re.search(r"In all, about ([\d.]+) to ([\d.]+) GPU hours", out).groups()))

    slow, two = hours("cluster.gpu_type=l4"), hours("cluster.gpu_type=l4", "cluster.gpus=2")
    assert 0 < slow[0] < slow[1] and two[1] == pytest.approx(2 * slow[1], rel=0.1)
    assert hours()[1] < slow[1]


def test_a_published_speed_gives_the_time_that_is_worked_out_by_hand():
    """A million tokens through 7e9 weights are 1.4e16 operations, which an A100 does in 45 s at its peak."""
    shape = Shape(32, 4096, 14336, 1024, 128256, 8 * 10**9, 7 * 10**9, 7 * 10**9, 0)
    best, worst = (CARDS["a100"].speed("bfloat16", each).seconds(Work(forward=1e6), shape) for each in (True, False))
    assert (best, worst) == pytest.approx((1.2 * 44.9 / 0.6, 1.2 * 44.9 / 0.25), rel=0.01)


def test_a_gpus_name_tells_its_memory_or_nothing():
    names = {"a100": (40, 80), "A100-80G": (80,), "nvidia_a100_3g.20gb": (20,), "rtx3090": (24,), "l40s": (48,)}
    names |= {"tesla_v100-sxm2-32gb": (32,), "a100_3g": (40, 80), "big": (), "a1000": ()}
    assert {name: card_sizes(name) for name in names} == names


def test_seconds_are_the_work_at_each_speed():
    shape = Shape(2, 10, 40, 10, 100, 4000, in_blocks=2400, per_token=2400, per_row=1000)
    none = dict.fromkeys(vars(Speed(0, 0, 0, 0, 0, 0)), 0)
    work = Work(forward=5, backward=3, tuned=1, head=2, passes=4, products=7, streamed=9)
    expected = {"product": 6 * 2400 * 1.2, "head_product": 2000, "float32_product": 3 * 2400 * 1.2 + 7, "byte": 9}
    assert {name: Speed(**none | {name: 1}).seconds(work, shape) for name in expected} == pytest.approx(expected)
    assert all(0 < each < 1 for each in vars(calibrate(shape, torch.device("cpu"), "bfloat16")).values())
