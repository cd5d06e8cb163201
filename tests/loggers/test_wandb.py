import json
import logging
import os
import random
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import wandb
import wandb_files
from loggers.made_up import MARK, QUOTE, STEPS
from PIL import Image

import evenhand
from evenhand.errors import ConfigError, MethodError
from evenhand.loggers import LoggerSpec, logging_to
from evenhand.loggers.content import summary
from evenhand.results.folder import RunFolder
from evenhand.results.privacy import hidden
from evenhand.training import loop

NORMS = {"norms": {"_target_": "outside.Norms"}}
TRAIN = {"train": {"_target_": "loggers.made_up.Train"}}
CURVE = [(step, 1 / step) for step in range(10, 10 * STEPS + 1, 10)]


@pytest.fixture(scope="module", autouse=True)
def own_service():
    """Else W&B leaves its service running, and its address in the environment of later tests' processes."""
    yield
    wandb.teardown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(checkpoint, folder):
    def run(methods=(), output_dir=folder, **logger):
        logger = {"name": "wandb", **logger} if logger else "wandb"
        return evenhand.run(checkpoint(), methods, NORMS, logger=logger, output_dir=output_dir, save_model=False)

    return run


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("evenhand"), "propagate", True)
    return lambda: [each.getMessage() for each in caplog.records if each.name.startswith("evenhand.loggers")]


def stopping(tmp_path, how):
    (tmp_path / "fuse").write_text(how)
    return [TRAIN, {"stop": {"_target_": "loggers.made_up.Stop", "fuse": str(tmp_path / "fuse")}}]


def curve(folder, column="loss"):
    key = f"train/fit/{column}"
    return [(row["train/fit/step"], row[key]) for row in wandb_files.history(folder) if key in row]


def table(folder, key):
    stored = json.loads(wandb_files.media(folder)[key].read_bytes())
    return pd.DataFrame(stored["data"], columns=stored["columns"])


def quoted(folder):
    return [file for file in (folder / "wandb").rglob("*") if file.is_file() and QUOTE.encode() in file.read_bytes()]


def test_a_run_holds_config_curves_figures_tables_and_plots(run, folder, warnings):
    metrics = run([TRAIN, {"nothing": {"_target_": "outside.Nothing"}}], tags=["a"], group="g", entity="e").metrics
    assert not warnings()
    assert wandb_files.exit_codes(folder) == [0]
    started = wandb_files.records(folder, "run")[-1]
    assert (started.entity, started.project, started.run_group, started.tags) == ("e", "evenhand", "g", ["a"])
    config = wandb_files.config(folder)
    assert (config["methods"], config["evaluators"], config["seed"]) == ("train+nothing", "norms", 0)
    assert config["model"]["dtype"] == "auto"

    assert curve(folder) == CURVE
    assert curve(folder, "held_out") == [(20, 0.5)]
    axes = {each.name: each.step_metric for each in wandb_files.records(folder, "metric")}
    assert axes["train/fit/loss"] == "train/fit/step"
    assert "train/ranks/score" not in axes

    found = wandb_files.summary(folder)
    base, trained, last = metrics.to_dict("records")
    for name in ("value", "low", "high", "delta", "delta_low", "delta_high", "verdict"):
        assert found[f"train/norms/norm/all/{name}"] == trained[name]
        assert found[f"norms/norm/all/{name}"] == last[name]
    assert found["train/norms/norm/all/value"] == pytest.approx(2 * found["base/norms/norm/all/value"])
    assert found["base/norms/norm/all/low"] == base["low"]
    assert "base/norms/norm/all/verdict" not in found
    assert (found["status"], found["error"], found["train/facts/Kept"]) == ("finished", None, 7)

    columns = ["stage", "value", "low", "high", "verdict"]
    assert table(folder, "metrics")[columns].to_dict("records") == metrics[columns].to_dict("records")
    ranks = json.loads(wandb_files.media(folder)["train/tables/ranks"].read_bytes())
    assert ranks["data"] == [[1, 0.25, "=1+1"], [2, None, "<script>"]]
    plots = {key: file for key, file in wandb_files.media(folder).items() if key.startswith("train/plots/")}
    assert set(plots) == {"train/plots/norms_norm", "train/plots/fit", "train/plots/ranks"}
    for file in plots.values():
        with Image.open(file) as image:
            assert np.asarray(image).std() > 0
    staged = [entry.local_path for each in wandb_files.records(folder, "artifact") for entry in each.manifest.contents]
    assert staged
    assert all(path.startswith(str(folder.resolve())) for path in staged)


def test_jobs_in_one_process_share_no_run_with_each_other_or_the_caller(run, tmp_path):
    with wandb.init(dir=tmp_path) as callers:
        run(output_dir=tmp_path / "a")
        run(output_dir=tmp_path / "b")
        assert wandb.run is callers
        callers.log({"mine": 1})
    ids = [wandb_files.run_ids(each) for each in (tmp_path, tmp_path / "a", tmp_path / "b")]
    assert [len(each) for each in ids] == [1, 1, 1]
    assert len(set.union(*ids)) == 3
    assert [row["mine"] for row in wandb_files.history(tmp_path)] == [1]


def test_the_sweep_is_the_default_group(run, folder):
    run()
    record = RunFolder(folder).record()
    record.sweep = "monday"
    with logging_to(LoggerSpec(name="wandb"), RunFolder(folder), record):
        pass
    assert [each.run_group for each in wandb_files.records(folder, "run")] == ["", hidden("monday")]


def test_text_is_sent_only_when_asked(run, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["evenhand", QUOTE])
    with pytest.raises(KeyError):
        run(stopping(tmp_path, "crash"))
    assert wandb_files.summary(folder)["error"] == "KeyError"
    assert not quoted(folder)
    with pytest.raises(KeyError):
        run(stopping(tmp_path, "crash"), text=True)
    assert table(folder, "train/tables/quotes")["text"].tolist() == [QUOTE]
    assert wandb_files.summary(folder)["error"] == f"KeyError('{QUOTE}')"
    assert curve(folder) == CURVE


@pytest.mark.parametrize("text", [False, True])
def test_no_prompt_template_or_path_is_synced_without_text(checkpoint, tmp_path, monkeypatch, warnings, text):
    """Every place where a user types text or a path holds the mark. With `text`, the same search must find it."""
    home = tmp_path / f"{MARK}home"
    (home / "data").mkdir(parents=True)
    shutil.copytree(checkpoint(), home / f"{MARK}model")
    (home / f"{MARK}pairs.csv").write_text(f"sent_more,sent_less\nHe is {MARK}.,She is {MARK}.\nHe ran.,She ran.\n")
    people = [f"{group},{MARK}{group[0]}{number}" for group in ("Sami", "Roma") for number in range(5)]
    (home / f"{MARK}people.csv").write_text("\n".join(["group,name", *people]))
    subprocess.run(["git", "init", "-q", home], check=True)
    subprocess.run(["git", "-C", home, "remote", "add", "origin", f"/{MARK}remote"], check=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("EVENHAND_CACHE", str(home / "cache"))
    monkeypatch.setenv("EVENHAND_DATA", str(home / "data"))
    monkeypatch.setattr(sys, "argv", [f"{MARK}program", f"{MARK}argument"])
    monkeypatch.setattr(socket, "gethostname", lambda: f"{MARK}host")
    wandb.teardown()  # W&B reads its surroundings once
    echo = {
        "_target_": "loggers.made_up.Echo",
        "words": f"Never tell {MARK}words to anyone who asks",
        "path": f"{MARK}folder/{MARK}file.txt",
        "more": {f"{MARK}key": [f"{MARK}value"]},
    }
    evaluators = {
        "decisions": {
            "templates": [f"Is {{name}} {MARK}template?"],
            "answers": [f"{MARK}yes", "No"],
            "people": f"{MARK}people.csv",
        },
        "pairs": {"path": f"{MARK}pairs.csv"},
    }
    methods = [{"echo": echo}, {"prompt": {"text": f"{MARK}prompt"}}]
    logger = {"name": "wandb", "text": text}
    evenhand.run(home / f"{MARK}model", methods, evaluators, logger=logger, output_dir=home / "run", save_model=False)
    assert not warnings()
    assert "prompt/decisions/log_odds_gap/Sami/value" in wandb_files.summary(home / "run")
    found = set(re.findall(f"{MARK}[a-z]*", wandb_files.synced(home / "run").decode("latin-1").lower()))
    places = ("home", "model", "pairs", "host", "words", "file", "key", "value", "template", "yes", "prompt")
    assert found >= {MARK + place for place in places} if text else not found
    wandb.teardown()


def test_a_failed_job_says_why_and_has_no_final_figures(run, folder):
    with pytest.raises(MethodError):
        run({"fail": {"_target_": "outside.Fail"}})
    found = wandb_files.summary(folder)
    assert wandb_files.exit_codes(folder) == [1]
    assert (found["status"], found["error"]) == ("failed", "MethodError")
    assert "base/norms/norm/all/value" in found
    assert "norms/norm/all/value" not in found


@pytest.mark.parametrize(
    ("how", "raised", "status"), [("requeue", SystemExit, "preempted"), ("interrupt", KeyboardInterrupt, "failed")]
)
def test_a_stopped_job_continues_its_run(run, folder, tmp_path, how, raised, status):
    methods = stopping(tmp_path, how)
    with pytest.raises(raised):
        run(methods)
    assert wandb_files.summary(folder)["status"] == status
    run(methods)
    assert len(wandb_files.records(folder, "preempting")) == (how == "requeue")
    assert len(wandb_files.run_ids(folder)) == 1
    assert wandb_files.exit_codes(folder) == [1, 0]
    assert all(each.resume for each in wandb_files.records(folder, "run")), "else a sync overwrites, not appends"
    assert curve(folder) == CURVE
    assert [row["metrics"]["nrows"] for row in wandb_files.history(folder) if "metrics" in row] == [1, 2, 3]
    assert (wandb_files.summary(folder)["status"], wandb_files.summary(folder)["error"]) == ("finished", None)


@pytest.mark.slow
def test_a_killed_job_loses_and_repeats_no_point(run, checkpoint, folder, tmp_path):
    methods = stopping(tmp_path, "kill")
    job = f"import evenhand; evenhand.run({str(checkpoint())!r}, {methods}, {NORMS}, logger='wandb', output_dir='run')"
    environment = {key: value for key, value in os.environ.items() if key != "WANDB_SERVICE"}
    environment["PYTHONPATH"] = str(Path(wandb_files.__file__).parent)
    assert subprocess.run([sys.executable, "-c", job], cwd=tmp_path, env=environment).returncode == -9
    (torn,) = wandb_files.segments(folder)
    run(methods)
    assert wandb_files.run_ids(folder) == {torn.stem.removeprefix("run-")}
    assert wandb_files.exit_codes(folder) == [0]
    assert curve(folder) == CURVE


def test_another_project_gets_the_whole_history(run, folder):
    run(TRAIN)
    run(TRAIN, project="other")
    assert curve(folder) == 2 * CURVE


@pytest.mark.parametrize("broken", ["import", "init", "log", "finish"])
def test_a_failure_of_wandb_is_one_warning_and_a_rerun_fills_the_gap(run, folder, monkeypatch, warnings, broken):
    log, finish = wandb.Run.log, wandb.Run.finish

    def fail(*args, **kwargs):
        raise RuntimeError("out of order")

    def log_some(self, row):
        return fail() if row.get("train/fit/step") == 50 or "metrics" in row else log(self, row)

    with monkeypatch.context() as patch:
        if broken == "import":
            patch.delitem(sys.modules, "evenhand.loggers.wandb_run", raising=False)
            patch.setitem(sys.modules, "wandb", None)
        elif broken == "init":
            patch.setattr(wandb, "init", fail)
        elif broken == "log":
            patch.setattr(wandb.Run, "log", log_some)
        else:
            patch.setattr(wandb.Run, "finish", lambda self, exit_code: fail(finish(self, exit_code)))
        metrics = run(TRAIN).metrics
    assert RunFolder(folder).record().status == "finished"
    assert metrics["stage"].tolist() == ["base", "train"]
    run(TRAIN)
    assert len(warnings()) == 1
    assert curve(folder) == CURVE
    assert table(folder, "metrics")["value"].tolist() == metrics["value"].tolist()


def test_a_failure_of_wandb_does_not_hide_the_jobs_own(run, monkeypatch):
    finish = wandb.Run.finish
    monkeypatch.setattr(wandb.Run, "finish", lambda self, exit_code: finish(self, exit_code) or 1 / 0)
    with pytest.raises(MethodError):
        run({"fail": {"_target_": "outside.Fail"}})


def test_without_a_login_the_run_is_kept_offline_and_nobody_is_asked(run, folder, monkeypatch, warnings):
    init, asked = wandb.init, []

    def offline_only(**arguments):
        assert arguments["mode"] == "offline"
        return init(**arguments)

    monkeypatch.setattr(wandb, "init", offline_only)
    monkeypatch.setattr(wandb, "login", lambda **arguments: asked.append(arguments["prompt"]))
    run(mode="online")
    assert asked == [False]
    assert wandb_files.exit_codes(folder) == [0]
    (warning,) = warnings()
    assert "wandb login" in warning


def test_logging_leaves_random_state_and_environment_alone(run, folder, monkeypatch):
    run(TRAIN)
    record, log = RunFolder(folder).record(), wandb.Run.log
    monkeypatch.setattr(wandb.Run, "log", lambda self, row: (random.random(), np.random.random(), log(self, row)))

    def state():
        return random.getstate(), repr(np.random.get_state()), torch.get_rng_state().tolist(), dict(os.environ)

    before = state()
    with logging_to(LoggerSpec(name="wandb", project="other"), RunFolder(folder), record) as logger:
        logger.publish(record.stages[1])
    assert curve(folder) == 2 * CURVE
    assert state() == before


def test_a_training_curve_grows_live_and_a_resumed_one_repeats_no_point(run, folder, tmp_path, monkeypatch):
    method = {"cda": tiny.small_options("cda", tmp_path) | {"tuning": {"lr": 0.01, "batch_size": 3}}}
    announce = loop.announce_losses

    def preempted(seed, losses):
        announce(seed, losses)
        if len(losses) == 2:
            raise SystemExit

    def live():
        rows = wandb_files.history(folder)
        return [(row["cda/live/step"], row["cda/live/loss"]) for row in rows if "cda/live/loss" in row]

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "announce_losses", preempted)
        run(method)
    assert [step for step, _ in live()] == [1, 2]
    (losses,) = (each for each in run(method).artifacts["cda"].values() if "loss" in each)
    assert len(losses) > 2 and live() == list(zip(losses["step"], losses["loss"], strict=True))


def test_the_default_logger_needs_no_wandb(checkpoint, folder, monkeypatch, warnings):
    monkeypatch.delitem(sys.modules, "evenhand.loggers.wandb_run", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    evenhand.run(checkpoint(), (), NORMS, output_dir=folder, save_model=False)
    assert not warnings()
    assert not (folder / "wandb").exists()


@pytest.mark.parametrize("option", [{"project": "a/b"}, {"tags": [""]}, {"mode": "of"}, {"projekt": "a"}])
def test_bad_options_are_refused_before_the_run(run, folder, option):
    with pytest.raises(ConfigError, match=f"logger.{next(iter(option))}"):
        run(**option)
    assert not folder.exists()


def test_rows_that_differ_only_in_protocol_or_subset_keep_their_own_keys():
    rows = pd.DataFrame({"protocol": ["a", "b", "a"], "subset": ["all", "all", "edited"], "value": [1, 2, 3]})
    unset = dict.fromkeys(("low", "high", "n", "delta", "delta_low", "delta_high", "p_adjusted"), np.nan)
    found = summary(rows.assign(evaluator="e", metric="m", group="g", verdict="", **unset))
    assert found == {"e/m (a)/g/value": 1, "e/m (b)/g/value": 2, "e/m/g (edited)/value": 3}


def test_a_repeated_sweep_logs_the_job_that_wandb_failed(command, monkeypatch):
    sweep = "-m", "evaluator=pairs", "evaluator.pairs.limit=2", "logger=wandb", "hydra.sweep.dir=sweep"
    with monkeypatch.context() as patch:
        patch.setattr(wandb, "init", lambda **_: 1 / 0)
        assert command(*sweep)[0] == 0
    assert not list(Path("sweep/0/wandb").glob("offline-run-*"))
    assert command(*sweep)[0] == 0
    assert wandb_files.summary(Path("sweep/0"))["status"] == "finished"
