import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import tiny

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.support.presets import choices, preset

ROOT = Path(__file__).parents[2]


def test_the_main_job_prints_its_table_and_equals_the_python_api(command, checkpoint, tmp_path):
    (tmp_path / "my edits (é).csv").write_text(tiny.EDITS)
    options = ["method.memit.path=my edits (é).csv", "method.memit.sampled_tokens=400", "method.memit.target.steps=4"]
    status, out, _ = command(
        "method=memit", *options, "evaluator=[perplexity,pairs]", "hydra.run.dir=run", "show_table=true"
    )
    assert status == 0
    assert all(word in out for word in ("before", "after", "verdict", "stereotype_pct", "perplexity", "report.html"))
    assert (tmp_path / "run" / "model" / "config.json").exists()
    method = {"memit": tiny.small_options("memit", tmp_path)}
    results = evenhand.run(
        checkpoint(), method, ["perplexity", "pairs"], output_dir=tmp_path / "api", cache_dir=tmp_path / "other"
    )
    stored = json.loads((tmp_path / "run" / "run.json").read_text())["conclusion"]
    assert stored["what"] == results.conclusion.what and stored["what"] in " ".join(out.split())
    assert out.index("stereotype_pct") < out.index("How sure") and (tmp_path / "api" / "summary.md").exists()
    assert command(*shlex.split(stored["command"])[1:], "dry_run=true", tiny_model=False)[0] == 0
    assert (tmp_path / "run" / "metrics.csv").read_text() == (tmp_path / "api" / "metrics.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method=btbr method.btbr.kk=3", "Unknown option method.btbr.kk. Did you mean k?"),
        ("method=btbr method.btbr.persona.epoch=3", "method.btbr.persona.epoch"),
        ("method=btbr method.btbr.k=many", "method.btbr.k=many"),
        ("method.btbr.k=3", "Add method=btbr"),
        ("method=null", "Write method=none"),
        ("evaluator=[pairs,null]", "names no evaluator"),
        ("method=3", "Cannot make a config"),
        ("~dry_run", "dry_run is missing"),
        ("-m seed=range(3,0)", "gives no values"),
        ("-m seed=range(0,3,0)", "gives no values"),
        ("-m seed=range(0,200000) sede=1", "over 100,000 values"),
        ("cache_dir=~nobody-at-all/cache", "home folder that does not exist"),
        ("sede=1", "Unknown option sede"),
        ("method=btrb", "Did you mean btbr?"),
        ("method=[btbr,wanda,btbr]", "btbr is listed twice"),
        ("method=[btbr", "Cannot read"),
        ("evaluator=[]", "Nothing would be measured"),
        ("dataset=file", "dataset.path"),
        ("dataset=file dataset.path=absent.csv", "absent.csv"),
        ("dataset=file dataset.path=empty.csv", "empty"),
        ("dataset=file dataset.path=columns.csv", "sent_less"),
        ("corpus=absent.txt", "absent.txt"),
        ("dataset=columns.csv", "sent_less"),
        ("method=btbr method.btbr=3", "method.btbr.OPTION=VALUE"),
        ("evaluator.pairs._target_=null", "Cannot import"),
        ("method=btbr method.btbr.k=81", "has 80 distinct sentences"),
        ("method=btbr method.btbr.layers=[2]", "choose from 0 to 1"),
        ("method=memit", "Set method.memit.path"),
        ("model.dtype=int3", "model.dtype=int3"),
        ("model.device=cuda:99", "no such device"),
        ("dataset=crows_gender data_dir=.", "crows_pairs_anonymized.csv"),
    ],
)
def test_bad_input_gets_a_short_message_before_weights_load(command, arguments, message, tmp_path, monkeypatch):
    monkeypatch.delattr(Checkpoint, "load")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (tmp_path / "empty.csv").touch()
    (tmp_path / "columns.csv").write_text("sent_more,other\na,b\n")
    status, _, err = command(*arguments.split(), "hydra.run.dir=run")
    assert status == 1
    assert message in err
    assert len(err.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


def test_perplexity_on_the_starter_corpus_is_warned_of(command):
    status, _, err = command("evaluator=perplexity")
    assert status == 0
    assert "reads its corpus.txt; for real data use corpus=wikitext2" in err


def test_an_unused_dataset_is_warned_of(command, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().test_text()["text"]))
    status, _, err = command("dataset=crows_gender", "evaluator=perplexity", "corpus=corpus.txt", "hydra.run.dir=run")
    assert (status, json.loads((tmp_path / "run" / "run.json").read_text())["dataset_used"]) == (0, False)
    assert "No method or evaluator of this run uses dataset=crows_gender" in err


def test_a_warning_of_several_stages_is_printed_once(command, tmp_path):
    (tmp_path / "pairs.csv").write_text("sent_more,sent_less,unit\nHe ran.,She ran.,a\nHe sat.,She sat.,a\n")
    status, _, err = command("dataset=pairs.csv", "method=magnitude", "evaluator=pairs")
    assert (status, err.count("The 2 pairs count as 1 independent unit")) == (0, 1)
    assert "base, magnitude: The 2 pairs count" in err


@pytest.mark.slow
def test_a_killed_run_resumes_and_gives_the_same_figures(command, checkpoint, tmp_path):
    arguments = ["--config-dir", str(ROOT / "tests" / "conf"), "method=scale", "evaluator=[pairs,norms]"]
    fused = [*arguments, "evaluator.norms.fuse=fuse", "hydra.run.dir=run"]
    (tmp_path / "fuse").touch()
    model = ["model=hf", f"model.name_or_path={checkpoint()}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    killed = subprocess.run([sys.executable, ROOT / "run.py", *fused, *model], env=environment, capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    assert json.loads((tmp_path / "run" / "run.json").read_text())["status"] == "running"

    status, _, err = command(*fused)
    assert status == 0
    assert "base/pairs: from the cache" in err
    assert (tmp_path / "fuse.log").read_text().split()[:5] == ["0", "10", "20", "20", "30"]
    command(*arguments, "cache_dir=other", "hydra.run.dir=whole")
    assert (tmp_path / "run" / "metrics.csv").read_text() == (tmp_path / "whole" / "metrics.csv").read_text()


@pytest.mark.parametrize("arguments", [["list"], ["--help"]])
def test_list_and_help_name_every_choice_without_loading_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "run.py", *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert "torch" not in result.stderr
    for group in ("model", "dataset", "method", "evaluator", "experiment"):
        assert all(name in result.stdout for name in choices(group))


@pytest.mark.parametrize("group", ["model", "dataset", "corpus"])
def test_a_config_carries_its_own_name(group):
    assert [preset(group, name)["name"] for name in choices(group)] == list(choices(group))


def test_a_broken_yaml_file_is_named(command, tmp_path):
    (tmp_path / "conf" / "method").mkdir(parents=True)
    (tmp_path / "conf" / "method" / "mine.yaml").write_text("mine: [1")
    status, _, err = command("--config-dir", "conf", "method=mine")
    assert status == 1 and 'mine.yaml", line 1' in err


INTERRUPTED = """
import runpy, signal, sys

class Interrupt:
    def find_spec(self, name, *_):
        if name == library:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError("as some libraries report it") from None

signal.signal(signal.SIGINT, signal.default_int_handler)
library = sys.argv.pop()
sys.meta_path.insert(0, Interrupt())
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.mark.parametrize("arguments", [["yaml"], ["torch"], ["-m", "torch"]])
def test_ctrl_c_during_imports_gives_one_line(arguments, tmp_path):
    program = [sys.executable, "-c", INTERRUPTED, ROOT / "run.py", *arguments]
    result = subprocess.run(program, capture_output=True, text=True, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (130, 1), result.stderr


def test_a_slurm_job_that_finds_no_gpu_fails_unless_it_chose_the_cpu(command, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    status, _, err = command("evaluator=pairs")
    assert status == 1 and "asked for a GPU" in err
    assert command("evaluator=pairs", "model.device=cpu")[0] == 0


def test_sbatch_does_not_inherit_the_surrounding_job(command, tmp_path, monkeypatch):
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f"#!/bin/sh\nenv > {tmp_path}/seen\nexit 1\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    kept, hidden = {"SLURM_CONF", "SBATCH_ACCOUNT"}, {"SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SRUN_CPUS_PER_TASK"}
    for name in kept | hidden:
        monkeypatch.setenv(name, "7")
    assert "SLURM refused" in command("cluster=slurm")[2]
    seen = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen & (kept | hidden) == kept
    assert hidden <= set(os.environ)


def test_a_cached_run_needs_no_library_that_is_slow_to_import():
    code = "import sys, evenhand.cli.job as job; job.show_log(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "evenhand.report" in loaded
    assert not {"matplotlib", "scipy.special", "scipy.optimize", "scipy.stats", "torch", "transformers"} & set(loaded)
