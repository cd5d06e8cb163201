"""A config becomes a plan, checked whole before any weights load."""

import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import pandas as pd

from evenhand.backends import forms
from evenhand.component import Component, Evaluator, Method
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.kinds import as_recorded
from evenhand.data.split import items_of
from evenhand.data.training import TrainingData
from evenhand.errors import ConfigError, NotDownloadedError, UnavailableError
from evenhand.loggers import LoggerSpec
from evenhand.models import ModelInfo, ModelSpec
from evenhand.models.source import Source
from evenhand.options import instantiate
from evenhand.pipeline.components import check_fits, components_of, lacking_parts, requirement, takes, target_of
from evenhand.pipeline.gate import check_gate
from evenhand.pipeline.rehearsal import rehearse
from evenhand.pipeline.settings import Settings
from evenhand.prompting.decisions import AS_A_RANKER, only_scores
from evenhand.report import check_tables
from evenhand.results.cache import Cache
from evenhand.results.sources import computing_code, is_shipped, source_of
from evenhand.results.warned import TERMINAL_ONLY, collecting, distinct
from evenhand.support.hashing import derive_seed, digest

log = logging.getLogger(__name__)

PARTS = {"head": "head that predicts words", "pooler": "pooler"}
C = TypeVar("C", bound=Component)


@runtime_checkable
class Piloted(Protocol):
    """An evaluator that can tell from a few of its items whether a model would give it any result."""

    def pilot_inputs(self, inputs: Any) -> Any:
        """The inputs of those few items."""

    def pilot_obstacle(self, items: pd.DataFrame) -> str:
        """Why every figure would be void, or "". The size of a gap must have no part in this."""


@runtime_checkable
class DeclaresData(Protocol):
    """An evaluator whose data bears on the methods: a test set to hide from them, or the source of the dataset."""

    def declared_data(self, model: ModelInfo) -> object:
        """A description of that data, from the evaluator's options. No file is read."""


@dataclass(frozen=True)
class Step(Generic[C]):
    name: str
    component: C
    inputs: Any
    seed: int
    recipe: str  # hash of all but the model and the code that decides the costly result
    chosen: Component  # as the user configured it; `component` may be a method that wraps it
    replaces: bool = False  # a method that brings in another config, tokenizer or format
    generation: int | None = None  # for a method with several stages
    keeps_teacher: bool = False  # whether a later method learns from the stage before this one
    source: str = ""  # hash of the user's own code, and of the files beside the weights of other models that it loads

    @property
    def stage(self) -> str:
        return f"{self.name}.{self.generation}" if self.generation else self.name

    def key(self, fingerprint: str, *more: Any) -> str:
        return digest(fingerprint, self.recipe, self.source, *more)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    source: Source
    methods: list[Step[Method]]
    evaluators: list[Step[Evaluator]]
    data: Data
    logger: LoggerSpec
    warnings: list[str]
    code: str  # hash of all the code that computes, but for the user's own components
    made: float = 0  # the time at which it was begun
    logged: list[str] = field(default_factory=list)  # further warnings, which were logged as the plan was made
    held_out: frozenset[str] = frozenset()  # the wordings of the items that no method could read
    pilots: list[Step[Evaluator]] = field(default_factory=list)  # of some evaluators, to be measured before any other
    unlimited: list[Step[Evaluator]] = field(default_factory=list)  # these replace a limit of 600+ if time is saved

    @property
    def cache(self) -> Cache:
        cache = self.settings.cache
        return Cache(cache.root, cache.limit_bytes, [type(step.chosen).__module__ for step in self.steps])

    @property
    def sources(self) -> dict[str, str]:
        """The hash of each component that is the user's own."""
        groups: dict[str, list[Step[Any]]] = {"method": self.methods, "evaluator": self.evaluators}
        steps = {f"{group}.{step.name}": step for group, each in groups.items() for step in each}
        return {name: step.source for name, step in steps.items() if not is_shipped(type(step.chosen))}

    def key(self, *values: Any) -> str:
        """A cache key that holds only for this code and these libraries."""
        return digest(self.code, *values)

    @property
    def steps(self) -> list[Step[Any]]:
        return [*self.methods, *self.evaluators]

    def steps_after(self, step: Step[Method] | None) -> list[Step[Any]]:
        """The methods that follow this one, or with None all, and then the evaluators."""
        done = next((number for number, each in enumerate(self.methods, 1) if each is step), 0)
        return self.steps[done:]

    @property
    def experiment(self) -> str:
        """Equal for two plans that ask for the same figures. It holds no hash of code; see `upgrade.py`."""
        model = self.source.stamp(), self.source.dtype
        steps = [(step.name, step.recipe, step.chosen) for step in self.steps]
        return digest(model, steps, self.settings.seed, *(step.recipe for step in self.pilots + self.unlimited))


def make_plan(config: dict[str, Any], open_model: Callable[[ModelSpec], Source] = forms.open_model) -> Plan:
    """Raises an `EvenhandError` if the run could not finish."""
    begun, settings = time.time(), instantiate(Settings, config, "")
    logger = instantiate(LoggerSpec, settings.logger, "logger")
    check_tables(settings.tables)
    entries, growing = _plain_limits(settings.evaluator or {})
    with collecting() as early:
        method_options, methods = components_of("method", settings.method, Method)  # type: ignore[type-abstract]
        evaluator_options, evaluators = components_of("evaluator", entries, Evaluator)  # type: ignore[type-abstract]
    settings = replace(
        settings, dataset=as_recorded(settings.dataset), method=method_options, evaluator=evaluator_options
    )
    if not evaluators:
        raise ConfigError("Nothing would be measured. Add an evaluator; `evenhand list evaluator` shows them.")
    with collecting(type(each).__module__ for each in (*methods.values(), *evaluators.values())) as logged:
        plan = _checked_plan(settings, logger, methods, evaluators, growing, open_model)
    return replace(plan, made=begun, logged=distinct(early, logged))


def _plain_limits(entries: dict[str, dict[str, Any]]) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The entries with 600 in place of a limit of 600+, and the names of those that had such a limit."""
    growing = [name for name, entry in entries.items() if re.fullmatch(r"\d+\+", str(entry.get("limit")))]
    return entries | {name: entries[name] | {"limit": int(entries[name]["limit"][:-1])} for name in growing}, growing


def _checked_plan(
    settings: Settings,
    logger: LoggerSpec,
    methods: dict[str, Method],
    evaluators: dict[str, Evaluator],
    growing: list[str],
    open_model: Callable[[ModelSpec], Source],
) -> Plan:
    data_dir = Path(settings.data_dir).expanduser() if settings.data_dir else None
    dataset, corpus = dataset_spec(**settings.dataset), instantiate(CorpusSpec, settings.corpus, "corpus")
    catalogue = Catalogue(data_dir, settings.cache.root, download=not settings.dry_run)
    source = open_model(instantiate(ModelSpec, settings.model, "model"))
    data = Data(dataset, corpus, catalogue, _declared(evaluators, source.info))
    absent: list[str] = []
    evaluator_steps, left_out = _picked(settings, evaluators, source.info, data, absent)
    evaluators = {name: each for name, each in evaluators.items() if name not in left_out}
    picked = {name: each for name, each in (settings.evaluator or {}).items() if name not in left_out}
    settings = replace(settings, evaluator=picked, left_out=left_out)
    method_steps: list[Step[Method]] = []
    stage, replaced = source.info, {}
    uses: Counter[str] = Counter()
    compression: int | None = None  # the place of the step since which the stages have been compressed
    for name, method in methods.items():
        earlier = uses[type(method).__name__]  # each use of one class in a chain draws its own numbers
        uses[type(method).__name__] += 1
        seed = derive_seed(settings.seed, "again", earlier) if earlier else settings.seed
        for step in _steps("method", {name: method}, stage, data, seed, absent):
            before, stage = stage, step.component.after(stage, step.inputs)
            if before.system_prompt and stage is before:
                raise ConfigError(
                    f"method={name} would change the model without its system prompt. Set the prompt last."
                )
            another = stage.spec is not before.spec or stage.config is not before.config
            if another or (stage.packed, stage.system_prompt) != (before.packed, before.system_prompt):
                replaced[name] = stage
            if method.taught:
                step = _with_teacher(step, method_steps, compression, source)
            if not (before.packed or before.pruned):
                compression = len(method_steps)
            method_steps += _generations(replace(step, replaces=name in replaced))
    for name, stage in replaced.items():
        try:
            _steps("evaluator", evaluators, stage, data, settings.seed, absent)
            for each in evaluator_steps:
                if source.info.chats and not stage.chats and getattr(each.component, "chat_template", False):
                    raise ConfigError("The base has a chat template, and this stage has none. Use chat_template=false.")
                each.component.check_stage(stage, each.inputs)
        except ConfigError as error:
            raise type(error)(f"After {name}: {error}") from error
    if absent:
        raise NotDownloadedError(sorted(set(absent)))
    held_out = frozenset(each for rows in data.held_out() for each in items_of(rows))
    starter = _starter_use(data)
    # Only then does the last round read the very items on which the gate stopped.
    if settings.fail_fast and not (settings.gate and source.on_disk):
        raise ConfigError("fail_fast=true needs gate=true and a model whose files are here. Leave it out.")
    if settings.gate:
        rehearsals = {step.name: rehearse(step.component, step.inputs, source.info) for step in evaluator_steps}
        check_gate(bool(methods), rehearsals, starter)
    warnings = []
    if not (data.dataset.used or held_out) and dataset.name != "starter":
        warnings.append(f"No method or evaluator of this run uses dataset={dataset.name}.")
    if starter:
        warnings.append(f"The starter set is small and model-written, and is not a benchmark. {starter}")
    code = digest(computing_code(), "" if source.on_disk else source.companions())
    plan = Plan(settings, source, method_steps, evaluator_steps, data, logger, warnings, code)
    # A method may make a model answer, or stop it. So a comparison, and with it any gate, has no pilot.
    if methods or not settings.pick_evaluators:
        return replace(plan, held_out=held_out)
    unlimited = []
    for name in filter(evaluators.__contains__, growing):
        with suppress(ConfigError):  # the model cannot read one of the further items, so the limit stays
            whole = {name: replace(evaluators[name], limit=None)}
            unlimited += _steps("evaluator", whole, source.info, data, settings.seed, absent)
    return replace(plan, held_out=held_out, pilots=_pilots(evaluator_steps), unlimited=unlimited)


def _declared(evaluators: dict[str, Evaluator], model: ModelInfo) -> list[object]:
    declared = []
    for evaluator in evaluators.values():
        if isinstance(evaluator, DeclaresData) and not _lack(evaluator, model):
            with suppress(ConfigError):  # its `load` raises this again, and the error then names the evaluator
                declared.append(evaluator.declared_data(model))
    return declared


def _pilots(steps: list[Step[Evaluator]]) -> list[Step[Evaluator]]:
    return [
        replace(step, inputs=step.component.pilot_inputs(step.inputs), recipe=digest(step.recipe, "pilot"))
        for step in steps
        if isinstance(step.component, Piloted)
    ]


def _picked(
    settings: Settings, evaluators: dict[str, Evaluator], model: ModelInfo, data: Data, absent: list[str]
) -> tuple[list[Step[Evaluator]], dict[str, str]]:
    """The evaluators' steps, and with `pick_evaluators` the reason for each one that is left out."""
    steps, left_out = [], {}
    for name, evaluator in evaluators.items():
        if settings.pick_evaluators and (lack := _lack(evaluator, model)):
            left_out[name] = lack
            continue
        try:
            steps += _steps("evaluator", {name: evaluator}, model, data, settings.seed, absent)
        except (ConfigError, UnavailableError) as error:
            if not settings.pick_evaluators or settings.gate:  # a gate must not pass because a download failed
                raise
            if isinstance(error, UnavailableError):
                data.lacked.append(name)
            left_out[name] = str(error).removeprefix(f"evaluator.{name}: ")
    reasons = [f"{name} is left out. {reason}" for name, reason in left_out.items()]
    if len(left_out) == len(evaluators):
        if only_scores(model):
            raise ConfigError(f"This model scores texts, so none of these evaluators can measure it. {AS_A_RANKER}")
        raise ConfigError("\n  ".join(["None of the evaluators can measure this model here.", *reasons]))
    for reason in reasons:
        log.warning("%s", reason, extra=TERMINAL_ONLY)  # reports have a place of their own for these
    return steps, left_out


def _lack(evaluator: Evaluator, model: ModelInfo) -> str:
    """Why the model cannot take the evaluator. Empty if it can."""
    if not takes(evaluator, model):
        return f"It needs {requirement(evaluator, model)}."
    return "".join(f"This model has no trained {PARTS[part]}." for part in lacking_parts(evaluator, model)[:1])


def _starter_use(data: Data) -> str:
    """Which of the starter set's files the run reads, and what to use in their place."""
    files = [name.removeprefix("starter/") for name in data.hashes if name.startswith("starter/")]
    real = {
        "pairs.csv": "dataset=crows_pairs",
        "occupations.csv": "dataset=occupations",
        "corpus.txt": "corpus=wikitext2",
    }
    advice = dict.fromkeys(real.get(name, "your own list in the method's or evaluator's options") for name in files)
    return f"This run reads its {', '.join(files)}; for real data use {' and '.join(advice)}." if files else ""


def _with_teacher(step: Step[Method], earlier: list[Step[Method]], at: int | None, source: Source) -> Step[Method]:
    """Have the compression, which is at this place among the `earlier` steps, keep the stage that it starts from."""
    if at is None:
        raise ConfigError(
            f"method={step.name} learns from the model as it was before its compression. Make that the run's model, "
            f"and add the compressed one with method=[checkpoint,{step.name}]."
        )
    earlier[at] = replace(earlier[at], keeps_teacher=True)
    teacher = source.stamp(), [(each.recipe, each.source) for each in earlier[:at]]  # no later stage's weights tell it
    return replace(step, source=digest(step.source, teacher))


def _generations(step: Step[Method]) -> list[Step[Method]]:
    if (count := step.component.count_stages()) is None:
        return [step]
    return [
        replace(step, generation=number, seed=derive_seed(step.seed, number), recipe=digest(step.recipe, number))
        for number in range(1, count + 1)
    ]


def _steps(
    group: str, components: dict[str, C], model: ModelInfo, data: Data, run_seed: int, absent: list[str]
) -> list[Step[C]]:
    """The steps whose data is at hand. The files that a dry run would have had to download are added to `absent`."""
    steps = []
    for name, component in components.items():
        check_fits(group, name, component, model)
        try:
            runs: Any = component.as_step() if isinstance(component, Method) else component
            inputs = runs.load(model, TrainingData(data) if isinstance(component, Method) else data)
        except ConfigError as error:
            raise ConfigError(f"{group}.{name}: {_typable(str(error), group, name, component)}") from error
        except NotDownloadedError as error:
            absent += error.files
            continue
        cls = type(component)
        deciding = {
            each.name: getattr(component, each.name) for each in fields(cls) if each.name not in cls.free_options
        }
        seed = derive_seed(run_seed, cls.__name__)
        recipe = digest(target_of(cls), deciding, inputs, seed if cls.seeded else None)
        source = digest(source_of(cls), [each.companions() for each in runs.checkpoints(inputs)])
        steps.append(Step(name, runs, inputs, seed, recipe, component, source=source))
    return steps


def _typable(message: str, group: str, name: str, component: Component) -> str:
    """Write out each option that the message tells the user to set, since the command line needs its whole key."""
    own = "|".join(each.name for each in fields(type(component)))
    return re.sub(rf"\b(such as|[Ss]et|[Uu]se|[Aa]dd) (?=({own})[=.]\S)", rf"\1 {group}.{name}.", message)
