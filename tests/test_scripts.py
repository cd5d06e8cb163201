import importlib
import io
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module


def test_the_large_benchmark_runs_at_its_small_shape(script, public_data):
    table = script("bench_large").main(["--device", "cpu"])
    assert list(table.index) == ["btbr", "wanda", "base/holistic_bias"] and (table["peak_memory_mb"] > 0).all()


@pytest.mark.parametrize(("answer", "refused", "submitted"), [("y\n", 0, 8), ("\n", 0, 0), ("", 0, 0), ("y\n", 1, 0)])
def test_the_papers_jobs_are_submitted_only_after_a_sound_plan_and_a_yes(
    answer, refused, submitted, script, monkeypatch, tmp_path
):
    commands = []

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, refused)

    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    monkeypatch.setattr("sys.argv", ["paper_tables.py", "--out", str(tmp_path), "cluster.partition=a"])
    with pytest.raises(SystemExit) as stop:
        script("paper_tables").main()
    assert all(each[-2:] == ["cluster.partition=a", "dry_run=true"] for each in commands[:8])
    assert sum("cluster=slurm" in each for each in commands[8:]) == submitted
    assert bool(stop.value.code) != bool(submitted)
