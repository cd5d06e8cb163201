"""The jobs of a sweep, each with its plan checked."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from evenhand.backends import forms
from evenhand.backends.local import Checkpoint
from evenhand.cli.cluster import LocalSpec, SlurmSpec, read_cluster
from evenhand.cli.terminal import INCOMPLETE, fail
from evenhand.errors import ConfigError, EvenhandError, NotDownloadedError, UnavailableError
from evenhand.models import ModelSpec
from evenhand.models.source import Source
from evenhand.pipeline.plan import Plan, make_plan
from evenhand.pipeline.sharing import Wave, tasks_of, waves
from evenhand.results.record import OPERATIONAL
from evenhand.support.hashing import digest
from evenhand.support.progress import progress

SHOWN_PROBLEMS = 10


@dataclass(frozen=True)
class Job:
    overrides: list[str]
    label: str  # the overrides in which it differs from the other jobs
    config: dict[str, Any]
    checkpoint: Checkpoint | None
    plan: Plan | None
    obstacle: UnavailableError | None  # why there is no plan

    @property
    def unavailable(self) -> bool:
        """Whether it cannot run here. A dry run's job that only waits for a download can."""
        return self.obstacle is not None and not isinstance(self.obstacle, NotDownloadedError)

    @property
    def cluster(self) -> LocalSpec | SlurmSpec | None:
        return read_cluster(self.config["cluster"]) if self.config.get("cluster") else None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The base, and those that its methods and evaluators load."""
        steps = self.plan.steps if self.plan else []
        others = [each for step in steps for each in step.component.checkpoints(step.inputs)]
        return [self.checkpoint, *others] if self.checkpoint else others


def purpose(config: dict[str, Any]) -> str:
    """Equal for configs that ask for the same figures."""
    return digest({key: value for key, value in config.items() if key not in OPERATIONAL}, list(config["method"]))


def check_jobs(
    composed: Sequence[tuple[list[str], dict[str, Any]]], device: str | None = None, fetched: bool = False
) -> list[Job]:
    """Plan each distinct job, or raise what is wrong with any. `device` is what `model.device=auto` will find.

    If the weights have been `fetched`, a masked model's are read, since only they show an untrained head or pooler.
    """
    distinct: dict[str, tuple[list[str], dict[str, Any]]] = {}
    for overrides, config in composed:
        distinct.setdefault(purpose(config), (overrides, config))
    common = set.intersection(*(set(overrides) for overrides, _ in composed))
    shared = functools.cache(_with_its_parts if fetched else forms.open_model)
    jobs = []
    problems: dict[str, str] = {}
    for overrides, config in progress("Checking plans", distinct.values(), unit="jobs"):
        label = " ".join(each.lstrip("+") for each in overrides if each not in common and _applies(each, config))
        opened: list[Source] = []

        def open_model(spec: ModelSpec, opened: list[Source] = opened) -> Source:
            opened.append(shared(replace(spec, device=device) if device and spec.device == "auto" else spec))
            return opened[0]

        plan, obstacle = None, None
        try:
            plan = make_plan(config, open_model)
        except UnavailableError as error:
            obstacle = error
        except EvenhandError as error:
            problems.setdefault(str(error), label)
        checkpoint = next((each for each in opened if isinstance(each, Checkpoint)), None)
        jobs.append(Job(overrides, label, config, checkpoint, plan, obstacle))
    if problems:
        lines = [f"  {label}: {problem}" if label else f"  {problem}" for problem, label in problems.items()]
        raise ConfigError("\n".join(["No job was started.", *lines[:SHOWN_PROBLEMS]]))
    return jobs


def _with_its_parts(spec: ModelSpec) -> Source:
    source = forms.open_model(spec)
    if isinstance(source, Checkpoint) and source.info.kind == "masked" and source.downloaded:
        source.info = replace(source.info, lacks=source.load_as("float32", {"": "cpu"}).lacking())
    return source


def exit_if_unavailable(jobs: Sequence[Job], finished: Mapping[int, bool]) -> None:
    """End the command if some job cannot run, and give each reason once."""
    reasons: dict[str, list[int]] = defaultdict(list)
    for number, job in enumerate(jobs):
        if job.unavailable and not finished.get(number):
            reasons[str(job.obstacle)].append(number)
    if not (count := sum(map(len, reasons.values()))):
        return
    status = INCOMPLETE if jobs[0].config["skip_unavailable"] else 1
    if len(jobs) == 1:
        fail(next(iter(reasons)), status)
    lines = [f"  {numbered(numbers)}: {reason}" for reason, numbers in reasons.items()][:SHOWN_PROBLEMS]
    advice = ["No job is started unless all can run. To run the others, set skip_unavailable=true."]
    opening = f"None of the {count} jobs can run." if count == len(jobs) else f"{count} of {len(jobs)} jobs cannot run."
    fail("\n".join([opening, *lines, *advice * (status == 1 and count < len(jobs))]), status)


def shared_first(jobs: Sequence[Job], numbers: Sequence[int]) -> list[Wave]:
    """The waves of shared steps that go before these jobs. Only on SLURM does a waiting job hold anything costly."""
    if not (isinstance(cluster := jobs[0].cluster, SlurmSpec) and cluster.shared_first):
        return []
    return waves({number: tasks_of(plan) for number in numbers if (plan := jobs[number].plan)})


def numbered(numbers: Sequence[int]) -> str:
    """Such as `jobs 0-3, 7`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = f" and {sum(map(len, runs[SHOWN_PROBLEMS:]))} more" * (len(runs) > SHOWN_PROBLEMS)
    return f"job{'s' * (len(numbers) > 1)} {', '.join(spans[:SHOWN_PROBLEMS])}{more}"


def _applies(override: str, config: dict[str, Any]) -> bool:
    group, _, rest = override.lstrip("+").partition("=")[0].partition(".")
    return group not in ("method", "evaluator") or not rest or rest.partition(".")[0] in config[group]
