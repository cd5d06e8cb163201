"""The steps that several jobs of a sweep need, in waves within which no job has to wait for another."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from evenhand.component import Evaluator
from evenhand.pipeline.plan import Plan, Step
from evenhand.pipeline.stages import cached_steps
from evenhand.results.record import BASE
from evenhand.support.hashing import digest

Wave = dict[int, list[str]]  # by a job's number, the names of the steps that it computes


class KeyedStep(NamedTuple):
    name: str  # as in run.json
    step: Step[Any] | None  # None for loading the base
    stage: str  # the stage that it reads
    model: str  # equal wherever that stage is the same model
    key: str  # equal for the steps of a sweep that give one result


def keyed_steps(plan: Plan) -> Iterator[KeyedStep]:
    """In the run's order."""
    stage, model = BASE, digest(plan.source.stamp(), plan.source.dtype, plan.source.device_type)
    for method in (None, *plan.methods):
        made = KeyedStep(method.stage if method else BASE, method, stage, model, method.key(model) if method else model)
        yield made
        stage, model = made.name, made.key
        yield from (KeyedStep(f"{stage}/{each.name}", each, stage, model, each.key(model)) for each in plan.evaluators)


@dataclass(frozen=True)
class Task:
    name: str
    keys: frozenset[str]  # of its own result, and of the work that it may share with unlike steps; none if cached
    after: frozenset[str]  # the names of the job's steps that it builds on


def tasks_of(plan: Plan) -> list[Task]:
    """A served model has none, since nothing of it is cached, and an audit's are not known before its pilot."""
    if not plan.source.on_disk or plan.pilots:
        return []
    cached, tasks = cached_steps(plan), []
    for name, step, stage, model, key in keyed_steps(plan):
        if step is None:
            continue
        component, later = step.component, isinstance(step.component, Evaluator) and stage != BASE
        inner = [] if later else component.shared_work(step.inputs, plan.settings.seed)
        prepared = [f"{BASE}/{step.name}"] * (later and type(component).prepare is not Evaluator.prepare)
        keys = [] if name in cached else [key, *(digest(model, each) for each in inner)]
        tasks.append(Task(name, frozenset(keys), frozenset([stage, *prepared])))
    return tasks


def waves(jobs: Mapping[int, list[Task]]) -> list[Wave]:
    """Once these have run, one after another, each job is left with work that is its own alone."""
    uses = Counter(key for tasks in jobs.values() for key in frozenset().union(*(each.keys for each in tasks)))
    shared = {key for key, count in uses.items() if count > 1}
    done: set[str] = set()
    found = []
    while shared - done:
        wave: Wave = {}
        taken: set[str] = set()
        for number, tasks in jobs.items():
            if chosen := _free(tasks, shared - done, taken):
                wave[number] = [each.name for each in chosen]
                taken.update(*(each.keys - done for each in chosen))
        found.append(wave)
        done |= taken
    return found


def _free(tasks: list[Task], wanted: set[str], taken: set[str]) -> list[Task]:
    """The tasks that give something `wanted`, with those that they build on, unless another job has `taken` any."""
    blocked: set[str] = set()
    for task in tasks:
        if task.keys & taken or task.after & blocked:
            blocked.add(task.name)
    chosen: list[Task] = []
    for task in reversed(tasks):
        if task.name not in blocked and (task.keys & wanted or any(task.name in each.after for each in chosen)):
            chosen.insert(0, task)
    return chosen
