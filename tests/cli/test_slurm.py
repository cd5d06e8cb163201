import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import wandb_files

from evenhand.results.folder import RunFolder

TESTS = Path(__file__).parents[1]
SMALL = ["cluster=slurm", "cluster.gpus=0", "cluster.cpus=1", "cluster.memory_gb=1", "cluster.minutes=10"]

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="needs the test cluster: run make test-slurm"),
]


def test_a_sweep_with_a_requeue_a_failure_and_a_kill_equals_a_serial_one(command, checkpoint, tmp_path):
    shutil.copytree(checkpoint(), tmp_path / "tiny")
    sweep = ["-m", "--config-dir", TESTS / "conf", "model=hf", "model.name_or_path=tiny", "evaluator=[pairs,norms]"]
    sweep += ["method=none", "method.btbr.k=2,3", "method.scale.factor=2,3"]  # the first varies slowest
    sweep += ["method.btbr.sampled_tokens=400", "method.btbr.target.steps=4"]
    (tmp_path / "fuse").write_text("requeue")
    on_slurm = ["method=none,btbr,scale,fail,die", "evaluator.norms.fuse=fuse", "logger=wandb", *SMALL]
    on_slurm += ["cluster.shared_first=false"]
    status, out, _ = command(
        *sweep, *on_slurm, f"cluster.setup=['export PYTHONPATH={TESTS}']", "hydra.sweep.dir=slurm", tiny_model=False
    )
    folders = [RunFolder(tmp_path / "slurm" / str(number)) for number in range(7)]
    assert status == 1
    assert [folder.record().status for folder in folders] == ["finished"] * 5 + ["failed"] * 2, out

    jobs = subprocess.run(["scontrol", "-o", "show", "jobs"], capture_output=True, text=True, check=True).stdout
    assert (jobs.count("JobState=COMPLETED"), jobs.count("JobState=FAILED"), jobs.count("Restarts=1")) == (5, 2, 1)
    # The base was measured once in all, and went on from the part at which its job was requeued.
    assert (tmp_path / "fuse.log").read_text().split()[:5] == ["0", "10", "20", "20", "30"]

    # Not the job that was killed outright, whose W&B client may have had no time to write.
    ids = [wandb_files.run_ids(folder.path) for folder in folders[:6]]
    assert [len(each) for each in ids] == [1] * 6 and len(set.union(*ids)) == 6
    assert [wandb_files.exit_codes(folder.path)[-1] for folder in folders[:6]] == [0] * 5 + [1]
    report = (tmp_path / "slurm" / "report" / "report.html").read_text()
    assert "made to fail" in report and "killed" in report

    serial = ["method=none,btbr,scale", "cache_dir=serial-cache", "hydra.sweep.dir=serial"]
    assert command(*sweep, *serial, tiny_model=False)[0] == 0
    for number in map(str, range(5)):
        ours, theirs = ((tmp_path / name / number / "metrics.csv").read_text() for name in ("slurm", "serial"))
        assert ours == theirs


def test_no_job_waits_for_another_jobs_work(command, tmp_path):
    sweep = ["-m", "--config-dir", TESTS / "conf", "method=slow", "evaluator=norms", "method.slow.factor=2,3"]
    sweep += ["evaluator.norms.limit=20,30", *SMALL, f"cluster.setup=['export PYTHONPATH={TESTS}']"]
    status, out, _ = command(*sweep, "hydra.sweep.dir=sweep")
    assert status == 0, out
    assert sorted((tmp_path / "slow.log").read_text().split()) == ["2.0", "3.0", "groundwork"]
    logs = "".join(file.read_text() for file in (tmp_path / "sweep" / ".submitit").glob("*/*log.*"))
    assert "Shared steps" in logs and "Waiting for another job" not in logs
    for number in "0123":
        steps = RunFolder(tmp_path / "sweep" / number).record().steps
        assert [step.name for step in steps if not step.cached] == ["base", "slow/norms"]
    jobs = subprocess.run(["scontrol", "-o", "show", "jobs"], capture_output=True, text=True, check=True).stdout
    ours = [line for line in jobs.splitlines() if str(tmp_path) in line]
    assert {re.search(r" NodeList=(\S+)", line)[1] for line in ours} == {"one", "two"}


def test_slurms_refusal_is_a_short_message(command):
    status, _, err = command(*SMALL, "cluster.partition=absent")
    assert status == 1 and "SLURM refused" in err and "Traceback" not in err


def test_a_job_that_finds_no_gpu_fails_though_submitted_from_another_job(command, tmp_path, monkeypatch):
    # srun refuses two kinds of memory limit, so the job would not start if it inherited these.
    for name in ("SLURM_JOB_ID", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"):
        monkeypatch.setenv(name, "7")
    # The test cluster has no GPU to ask for, so the job is told that it got one.
    status, out, _ = command(*SMALL, "cluster.setup=['export SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=']")
    assert status == 1 and "asked for a GPU" in out
