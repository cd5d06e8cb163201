import os
import shutil
from pathlib import Path

import outside
import pytest
import tiny

from evenhand.backends.local import Checkpoint
from evenhand.cli.cluster import read_cluster, slurm_parameters
from evenhand.errors import UnavailableError
from evenhand.models import hub
from evenhand.results.folder import RunFolder
from evenhand.support.presets import choices, preset

TESTS = Path(__file__).parents[1]
SWEEP = ["-m", "--config-dir", TESTS / "conf", "evaluator=norms"]


def records(root):
    return [RunFolder(file.parent).record() for file in sorted(root.glob("**/run.json"))]


def test_a_failed_job_stops_no_other_and_only_it_runs_again(command, tmp_path):
    arguments = [*SWEEP, "method=fail,none,scale", "method.scale.factor=2,3"]
    status, out, err = command(*arguments)
    assert status == 1 and "1 of 4 jobs failed" in err and "Traceback" not in err
    first = records(tmp_path / "outputs")
    assert [record.status for record in first] == ["failed", "finished", "finished", "finished"]
    assert [record.config["method"].get("scale", {}).get("factor") for record in first] == [None, None, 2, 3]
    assert not list(tmp_path.glob("outputs/**/model"))
    assert "made to fail" in Path(out.split("Report: ")[-1].strip()).read_text()

    status, out, err = command(*arguments)
    assert status == 1 and "3 of them finished" in out and err.count("Job ") == 1
    assert records(tmp_path / "outputs")[1:] == first[1:]


@pytest.mark.parametrize("name", ["items/base/norms.parquet", "metrics.csv", "run.json", "report.html"])
def test_a_sweep_repairs_a_damaged_job_and_leaves_the_others(name, command, tmp_path):
    arguments = [*SWEEP, "seed=0,1", "hydra.sweep.dir=sweep"]
    assert command(*arguments)[0] == 0
    other, file = records(tmp_path / "sweep")[1], tmp_path / "sweep" / "0" / name
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    status, out, _ = command(*arguments)
    assert status == 0 and "1 of them finished" in out
    assert len(file.read_bytes()) > 0.9 * len(whole)
    repaired, untouched = records(tmp_path / "sweep")
    assert repaired.status == "finished" and untouched == other


def test_a_sweep_repeats_a_job_whose_code_changed_and_keeps_it_if_that_fails(command, tmp_path, monkeypatch):
    arguments = [*SWEEP, "method=none,scale", "hydra.sweep.dir=sweep"]
    assert command(*arguments)[0] == 0
    first = records(tmp_path / "sweep")
    monkeypatch.setattr("outside.Scale.apply", outside.Fail.apply)
    status, out, err = command(*arguments)
    assert status == 1 and "1 of them finished" in out and "1 of 2 jobs failed" in err
    assert records(tmp_path / "sweep") == first


def test_a_changed_model_gets_a_new_sweep_folder(command, tmp_path):
    arguments = [*SWEEP, "model=hf", "model.name_or_path=mine", "seed=0,1"]
    for seed in (0, 1):
        tiny.save("llama", tmp_path / "mine", seed)
        assert command(*arguments, tiny_model=False)[0] == 0
    assert len({record.stages[0].fingerprint for record in records(tmp_path / "outputs")}) == 2
    assert len(records(tmp_path / "outputs")) == 4


def test_one_bad_plan_starts_no_job(command, tmp_path):
    status, _, err = command("-m", "method=btbr", "method.btbr.k=3,81")
    assert status == 1 and "method.btbr.k=81: " in err and "No job was started" in err
    assert not (tmp_path / "outputs").exists()


def test_an_unavailable_cell_is_refused_or_recorded_as_missing(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    arguments = ["-m", "dataset=crows_gender,starter", "evaluator=pairs", "data_dir=.", "hydra.sweep.dir=sweep"]
    status, _, err = command(*arguments)
    assert status == 1 and "skip_unavailable=true" in err and not (tmp_path / "sweep").exists()
    status, out, err = command(*arguments, "skip_unavailable=true")
    assert status == 5 and "1 of 2 jobs are missing" in err and "Missing job 0: " in out
    missing, finished = records(tmp_path / "sweep")
    assert (missing.status, finished.status) == ("missing", "finished")
    assert "crows_pairs_anonymized.csv" in missing.error
    assert "crows_pairs_anonymized.csv" in (tmp_path / "sweep" / "report" / "report.html").read_text()


def test_a_dry_run_does_not_count_a_model_of_unknown_size_as_nothing(command, monkeypatch):
    assert "size is unknown" not in command("evaluator=pairs", "dry_run=true")[1]
    monkeypatch.setattr(Checkpoint, "downloaded", False)
    assert "That leaves out the models whose size is unknown" in command("evaluator=pairs", "dry_run=true")[1]


def test_a_dry_run_shows_the_work_and_does_none(command, tmp_path, monkeypatch):
    assert command(*SWEEP[1:], "evaluator=pairs", "hydra.run.dir=run")[0] == 0
    monkeypatch.delattr(Checkpoint, "load")
    arguments = ["evaluator=pairs", "data_dir=.", "dry_run=true"]
    status, out, _ = command(*SWEEP[:3], *arguments, "method=none,scale", "dataset=starter,crows_gender")
    assert status == 0
    for text in ("4 jobs", "1 of 1 steps cached", "1 of 3 steps cached", "crows_pairs_anonymized.csv", "Disk:"):
        assert text in out
    assert "1 of 1 steps cached" in command(*arguments, "hydra.run.dir=dry")[1]
    assert not (tmp_path / "outputs").exists() and not (tmp_path / "dry").exists()


def test_fetch_gets_the_weights_so_that_a_job_needs_no_network(command, checkpoint, tmp_path, monkeypatch):
    snapshot = shutil.copytree(checkpoint(), tmp_path / "commit", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr(hub, "locate", lambda *_: (snapshot, "commit"))
    monkeypatch.setattr(hub, "remote_weights", lambda *_: {"model.safetensors": 2_500_000})
    monkeypatch.setattr(hub, "download_weights", lambda *_: shutil.copy(checkpoint() / "model.safetensors", snapshot))
    assert "2.50MB" in command("model=gpt2", "dry_run=true", tiny_model=False)[1]
    status, out, _ = command("fetch", "model=gpt2", "seed=0,1", tiny_model=False)
    assert status == 0 and "2 of 2 jobs" in out and not records(tmp_path)

    def offline(*_):
        raise UnavailableError("no network")

    monkeypatch.setattr(hub, "remote_weights", offline)
    assert command("model=gpt2", "hydra.run.dir=run", tiny_model=False)[0] == 0


def test_fetch_does_not_promise_a_job_that_its_weights_rule_out(command, checkpoint, tmp_path, monkeypatch):
    whole = checkpoint("roberta")  # which has no pooler
    snapshot = shutil.copytree(whole, tmp_path / "commit", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr(hub, "locate", lambda *_: (snapshot, "commit"))
    monkeypatch.setattr(hub, "remote_weights", lambda *_: {"model.safetensors": 1})
    monkeypatch.setattr(hub, "download_weights", lambda *_: shutil.copy(whole / "model.safetensors", snapshot))
    seat = "evaluator=seat", "evaluator.seat.tests=starter_gender", "evaluator.seat.pooling=mean,pooler"
    status, out, err = command("fetch", "model=roberta", *seat, "skip_unavailable=true", tiny_model=False)
    assert status == 5 and "1 of 2 jobs can now run" in out and "job 1: " in err and "no trained pooler" in err


@pytest.mark.parametrize(("skip", "expected"), [("false", 1), ("true", 5)])
def test_a_dry_run_in_which_no_job_can_run_says_so_once(command, monkeypatch, skip, expected):
    def refuse(*_):
        raise UnavailableError("The model is gated.")

    monkeypatch.setattr(hub, "locate", refuse)
    status, out, err = command("-m", "seed=range(20)", "dry_run=true", f"skip_unavailable={skip}")
    assert status == expected and (out + err).count("gated") == 1 and "None of the 20 jobs can run" in err


@pytest.mark.slow
def test_local_jobs_run_apart_and_a_killed_one_is_marked_failed(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    status, _, _ = command(*SWEEP, "method=die,scale", "cluster=local", "cluster.max_jobs=2", "hydra.sweep.dir=sweep")
    killed, finished = records(tmp_path / "sweep")
    assert (status, killed.status, finished.status) == (1, "failed", "finished")
    assert "killed" in killed.error
    computed = [step.name for record in (killed, finished) for step in record.steps if not step.cached]
    assert computed.count("base/norms") == 1


def test_cluster_options_reach_sbatch():
    from submitit.slurm.slurm import SlurmExecutor, _make_sbatch_string

    changes = {"partition": "gpu", "account": "lab", "qos": "long", "gpu_type": "a100", "gpus": 2, "setup": ["ml cuda"]}
    spec = read_cluster(preset("cluster", "slurm")["cluster"] | changes)
    ours = slurm_parameters(spec, {"signal_delay_s": 120, "additional_parameters": {}, "constraint": "80g"})
    names = SlurmExecutor._equivalence_dict()
    script = _make_sbatch_string(
        "x", "f", map_count=99, **{names.get(k, k.removeprefix("slurm_")): v for k, v in ours.items()}
    )
    for line in ("partition=gpu", "account=lab", "qos=long", "gres=gpu:a100:2", "time=480", "%32", "=80g", "ml cuda"):
        assert line in script


def test_the_cache_command_shows_and_prunes(command, tmp_path):
    command(*SWEEP[1:], "method=scale", "hydra.run.dir=run")

    def counts(*arguments):
        lines = command("cache", *arguments, tiny_model=False)[1].splitlines()
        return {line.split()[0]: int(line.split()[1]) for line in lines if line.startswith(("  weights", "  items"))}

    assert counts() == {"weights": 1, "items": 2}
    assert counts("prune") == {"weights": 0, "items": 2}
    assert counts("prune", "--keep-gb", "0") == {"weights": 0, "items": 0}


@pytest.mark.parametrize("name", ["slurm", "local"])
def test_a_bad_cluster_option_is_refused(command, name):
    status, _, err = command(f"cluster={name}", "cluster.max_jobs=0")
    assert status == 1 and "cluster.max_jobs=0" in err


def test_gpu_jobs_are_planned_and_queued_on_a_node_with_no_gpu(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(
        "evenhand.backends.local.checkpoint._is_small", lambda _: False
    )  # a small one would stay in float32
    status, _, err = command("cluster=slurm", "seed=0,1", "hydra.sweep.dir=sweep")
    assert status == 1 and "needs sbatch" in err
    assert [(each.status, each.model.dtype) for each in records(tmp_path / "sweep")] == [("queued", "bfloat16")] * 2


@pytest.mark.parametrize("name", [name for name in choices("experiment") if name.startswith("btbr_table")])
@pytest.mark.slow
def test_a_papers_experiment_plans_every_cell(command, name, public_data, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    one = ["dataset=crows_disability", "evaluator.implicit_bias.tasks=mmlu_formal_logic,mbpp"]
    status, out, err = command(
        f"experiment={name}", *one, "evaluator.implicit_bias.num_fewshot=0", "seed=0", "dry_run=true"
    )
    selections = 2 if "table1" in name else 3
    planned = f"0 of {7 if name == 'btbr_table1_1_7b' else 5} steps cached"  # it also measures the pairs
    assert (status, out.count(planned), out.count("unavailable")) == (1, selections, selections)
    assert err.count("run_code=true") == 1


@pytest.mark.parametrize("name", ["auto_debias_seat_gender", "auto_debias_seat_race", "auto_debias_glue"])
@pytest.mark.slow
def test_a_thesis_table_skips_only_what_needs_a_missing_pooler(command, name, checkpoint, public_data):
    (words := Path("words.txt")).write_text("the\nare\n")
    model = ["model=hf", f"model.name_or_path={checkpoint('roberta')}", "seed=0"]
    lists = ["word_lists=starter", f"stereotypes={words}", f"vocabulary={words}"]
    options = [f"method.auto_debias.{each}" for each in lists]
    status, out, _ = command(f"experiment={name}", *model, *options, "dry_run=true", tiny_model=False)
    assert (status, out.count("steps cached"), out.count("unavailable")) == (5 * ("seat" in name), 1, "seat" in name)
