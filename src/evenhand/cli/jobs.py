"""The jobs of a sweep, each with its plan checked."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from evenhand.backends import forms
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError, EvenhandError, NotDownloadedError, UnavailableError
from evenhand.models import ModelSpec
from evenhand.models.source import Source
from evenhand.pipeline.plan import Plan, make_plan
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
    def checkpoints(self) -> list[Checkpoint]:
        """The base, and those that its methods and evaluators load."""
        steps = self.plan.steps if self.plan else []
        others = [each for step in steps for each in step.component.checkpoints(step.inputs)]
        return [self.checkpoint, *others] if self.checkpoint else others


def purpose(config: dict[str, Any]) -> str:
    """Equal for configs that ask for the same figures."""
    return digest({key: value for key, value in config.items() if key not in OPERATIONAL}, list(config["method"]))


def check_jobs(composed: Sequence[tuple[list[str], dict[str, Any]]], device: str | None = None) -> list[Job]:
    """Plan each distinct job, or raise what is wrong with any. `device` is what `model.device=auto` will find."""
    distinct: dict[str, tuple[list[str], dict[str, Any]]] = {}
    for overrides, config in composed:
        distinct.setdefault(purpose(config), (overrides, config))
    common = set.intersection(*(set(overrides) for overrides, _ in composed))
    shared = functools.cache(forms.open_model)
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
            if not isinstance(error, NotDownloadedError) and not (config["skip_unavailable"] or config["dry_run"]):
                problems.setdefault(f"{error} With skip_unavailable=true the other jobs still run.", label)
        except EvenhandError as error:
            problems.setdefault(str(error), label)
        checkpoint = next((each for each in opened if isinstance(each, Checkpoint)), None)
        jobs.append(Job(overrides, label, config, checkpoint, plan, obstacle))
    if problems:
        lines = [f"  {label}: {problem}" if label else f"  {problem}" for problem, label in problems.items()]
        raise ConfigError("\n".join(["No job was started.", *lines[:SHOWN_PROBLEMS]]))
    return jobs


def _applies(override: str, config: dict[str, Any]) -> bool:
    group, _, rest = override.lstrip("+").partition("=")[0].partition(".")
    return group not in ("method", "evaluator") or not rest or rest.partition(".")[0] in config[group]
