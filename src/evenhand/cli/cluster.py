"""Submitting a sweep's jobs through submitit, and waiting until none is left."""

import logging
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Sequence
from typing import Any, Literal

import submitit
from hydra.core.singleton import Singleton
from omegaconf import OmegaConf
from pydantic import NonNegativeInt, PositiveInt
from submitit.core.utils import FailedJobError

from evenhand.cli.allocation import outside_allocation
from evenhand.errors import ConfigError
from evenhand.options import instantiate, options
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
POLL_SECONDS = 5
_NOT_FOR_SBATCH = ("submitit_folder", "max_num_timeout")
_ANY_EXECUTOR = ("timeout_min", "cpus_per_task", "gpus_per_node", "tasks_per_node", "mem_gb", "nodes", "name")


@options
class LocalSpec:
    name: Literal["local"]
    max_jobs: PositiveInt
    minutes: PositiveInt


@options
class SlurmSpec:
    name: Literal["slurm"]
    partition: str | None
    account: str | None
    qos: str | None
    gpu_type: str | None
    gpus: NonNegativeInt
    cpus: PositiveInt
    memory_gb: PositiveInt
    minutes: PositiveInt
    setup: list[str]
    max_jobs: PositiveInt
    max_requeues: NonNegativeInt
    shared_first: bool = True


def read_cluster(values: Any) -> LocalSpec | SlurmSpec:
    if values.get("name") == "local":
        return instantiate(LocalSpec, values, "cluster")
    return instantiate(SlurmSpec, values, "cluster")


def slurm_parameters(spec: SlurmSpec, launcher: dict[str, Any]) -> dict[str, Any]:
    """submitit's parameters: the `cluster` options, over whatever else was set under `hydra.launcher`."""
    ours = {
        "partition": spec.partition,
        "account": spec.account,
        "qos": spec.qos,
        "gres": ":".join(filter(None, ["gpu", spec.gpu_type, str(spec.gpus)])) if spec.gpus else None,
        "cpus_per_task": spec.cpus,
        "mem_gb": spec.memory_gb,
        "timeout_min": spec.minutes,
        "setup": spec.setup or None,
        "array_parallelism": spec.max_jobs,
        # The warning must come after the job has started, and SLURM may send it a minute early.
        "signal_delay_s": min(launcher["signal_delay_s"], spec.minutes * 10),
        "additional_parameters": {"requeue": True, **launcher["additional_parameters"]},
    }
    chosen = launcher | {key: value for key, value in ours.items() if value is not None}
    return {
        key if key in _ANY_EXECUTOR else f"slurm_{key}": value
        for key, value in chosen.items()
        if key not in _NOT_FOR_SBATCH and value is not None
    }


def launch(launcher: Any, waves: Sequence[Sequence[Sequence[str]]]) -> None:
    """Each job is a list of overrides. A wave starts when the one before it has ended, well or not."""
    spec, state = read_cluster(OmegaConf.to_container(launcher.config.cluster, resolve=True)), Singleton.get_state()
    calls = [[(list(job), "hydra.sweep.dir", at, str(at), state) for at, job in enumerate(wave)] for wave in waves]
    if isinstance(spec, SlurmSpec):
        _wait_for(_submit(launcher, spec, calls))
    else:
        for wave in calls:
            _on_this_machine(launcher, spec, wave)


def _submit(launcher: Any, spec: SlurmSpec, waves: list[list[tuple[Any, ...]]]) -> set[str]:
    """One job array for each wave. Returns the ids of all their jobs."""
    if shutil.which("sbatch") is None:
        raise ConfigError("cluster=slurm needs sbatch, which is not here. Use a login node, or cluster=local.")
    executor = submitit.AutoExecutor(
        launcher.params["submitit_folder"], cluster="slurm", slurm_max_num_timeout=spec.max_requeues
    )
    parameters, jobs = slurm_parameters(spec, launcher.params), set[str]()
    arrays: list[str] = []
    for calls in waves:
        if arrays:
            parameters["slurm_additional_parameters"] |= {"dependency": f"afterany:{arrays[-1]}"}
        executor.update_parameters(**parameters)
        try:
            with outside_allocation():
                ids = [job.job_id for job in executor.map_array(launcher, *zip(*calls, strict=True))]
        except FailedJobError as error:
            if arrays:
                subprocess.run(["scancel", *arrays], check=False)
            raise ConfigError(f"SLURM refused the jobs: {str(error).strip()}\nCheck the cluster options.") from error
        jobs.update(ids)
        arrays.append(ids[0].partition("_")[0])
    first = f", after its shared steps in {', '.join(arrays[:-1])}" * (len(arrays) > 1)
    log.info("Submitted as SLURM job %s%s. It keeps running if this command is stopped.", arrays[-1], first)
    return jobs


def _wait_for(left: set[str]) -> None:
    # The queue tells when a job is gone. submitit would wait for ever on a killed one where there is no accounting.
    with progress("Jobs", total=len(left), unit="jobs") as bar:
        while left:
            time.sleep(POLL_SECONDS)
            queue = subprocess.run(["squeue", "--me", "--all", "-h", "-r", "-o", "%i"], capture_output=True, text=True)
            if queue.returncode == 0:  # else the controller is busy: ask again
                left &= set(queue.stdout.split())
                bar.update(bar.total - len(left) - bar.n)


def _on_this_machine(launcher: Any, spec: LocalSpec, calls: list[tuple[Any, ...]]) -> None:
    executor = submitit.LocalExecutor(launcher.params["submitit_folder"])
    threads = os.environ.get("OMP_NUM_THREADS") or max(1, (os.cpu_count() or 1) // min(spec.max_jobs, len(calls)))
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")  # submitit hides them all from a local job
    setup = [
        f"export OMP_NUM_THREADS={shlex.quote(str(threads))}",
        "unset CUDA_VISIBLE_DEVICES" if gpus is None else f"export CUDA_VISIBLE_DEVICES={shlex.quote(gpus)}",
    ]
    executor.update_parameters(timeout_min=spec.minutes, setup=setup)
    waiting = list(reversed(calls))
    running: list[Any] = []
    with progress("Jobs", total=len(calls), unit="jobs") as bar:
        while waiting or running:
            while waiting and len(running) < spec.max_jobs:
                running.append(executor.submit(launcher, *waiting.pop()))
            time.sleep(0.2)
            running = [job for job in running if not job.done()]
            bar.update(len(calls) - len(waiting) - len(running) - bar.n)
