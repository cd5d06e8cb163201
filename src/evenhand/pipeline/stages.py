"""Getting each stage, and measuring it. One model is loaded, and the methods change it in place."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.component import Context, Evaluator, Method, Outcome
from evenhand.errors import MethodError
from evenhand.models.source import Identity
from evenhand.pipeline.meter import Meter
from evenhand.pipeline.pilot import after_cached_pilot, after_pilot
from evenhand.pipeline.plan import Plan, Step
from evenhand.pipeline.stage_cache import Stage, StageCache, Table
from evenhand.results.record import BASE, StageRecord
from evenhand.results.sources import is_shipped
from evenhand.results.warned import collecting, distinct


def count_steps(plan: Plan) -> int:
    return len(plan.methods) + (len(plan.methods) + 1) * len(plan.evaluators)


def cached_steps(plan: Plan) -> set[str]:
    """The names of the methods and measurements that the cache holds. Loads no weights."""
    cache = StageCache(plan)
    return cache.known_steps(cache.known_stages())


class Stages:
    """Ask for the stages in order. If everything is cached and no model is to be saved, no weights load."""

    model: Any  # a back end as a stage; see `asking`
    identity: Identity
    prepared: dict[str, pd.DataFrame | None]  # by evaluator; there once the base has been measured

    def __init__(self, plan: Plan, meter: Meter) -> None:
        plan = after_cached_pilot(plan)
        self.plan, self.meter, self.cache = plan, meter, StageCache(plan)
        known = self.cache.known_stages()
        complete = not (plan.settings.save_model or plan.pilots) and len(self.cache.known_steps(known)) == count_steps(
            plan
        )
        self.known = {stage.record.name: stage for stage in known} if complete else {}
        self.piloted: Stage | None = None  # the base, if it was loaded for a pilot

    def pilot(self) -> Plan:
        """Call this first. It measures the plan's pilots, if it has any, and returns the plan that is then left."""
        if pilots := self.plan.pilots:
            base = self.piloted = self.get(None)
            items = {each.name: self._table(each, base, f"{BASE}/{each.name} pilot", "items", None) for each in pilots}
            self.plan = after_pilot(self.plan, items)
        return self.plan

    def get(self, step: Step[Method] | None) -> Stage:
        """The stage that this step makes, or with None the base."""
        if step is None and self.piloted:
            return self.piloted
        name = step.stage if step else BASE
        with self.meter.step(name) as computing:
            if self.known:
                return self.known[name]
            return replace(self._advance(step, computing) if step else self._load(computing), model=self.model)

    def measure(self, stage: Stage, steps: Sequence[Step[Evaluator]]) -> dict[str, pd.DataFrame]:
        """The items of each of these evaluators. One that prepares its inputs must have measured the base before."""
        name = stage.record.name
        if name == BASE:
            self.prepared = {step.name: self._prepare(step, stage) for step in steps}
        return {
            step.name: self._table(step, stage, f"{name}/{step.name}", "items", self.prepared.get(step.name))
            for step in steps
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """Get and measure the stages inside this block.

        A server's replies are kept until the block ends well, so that a killed run does not ask for them again.
        """
        with self.plan.cache.locked(self.plan.key("replies", self.plan.experiment)) as self.journal:
            yield

    def _load(self, computing: Callable[[], None]) -> Stage:
        computing()
        self._unload()
        with collecting() as logged:
            self.model = self.plan.source.load()
            self._note(None)
        return Stage(self._record(BASE, warnings=logged))

    def _unload(self) -> None:
        """A gate that may stop early loads the base more than once, and two large models need not fit."""
        if vars(self).pop("model", None) is not None:
            gc.collect()

    def _advance(self, step: Step[Method], computing: Callable[[], None], scratch: Path = Path()) -> Stage:
        computing()
        before = self.identity
        with collecting(self.plan.cache.modules) as logged:
            outcome = self._apply(step, self._context(step, before.fingerprint, scratch))
        self._note(step)
        unchanged = ["This stage changed nothing in the model."] if self.identity == before else []
        record = self._record(
            step.stage,
            method=step.name,
            changed=self.identity.changed_since(before),
            facts=outcome.facts,
            artifacts=[artifact.describe() for artifact in outcome.artifacts],
            warnings=distinct(logged, outcome.warnings, unchanged),
        )
        return Stage(record, None, outcome.artifacts, outcome.edited, outcome.files)

    def _apply(self, step: Step[Method], context: Context) -> Outcome:
        return step.component.apply(self.model, step.inputs, context)

    def _note(self, step: Step[Method] | None) -> None:
        """Take note of the model as it is after this step, or with None after loading."""
        self.identity = self.model.identify()
        self.model.backend.remember_in(self.journal)

    def _ask(self, work: Callable[..., pd.DataFrame], inputs: Any, context: Context) -> pd.DataFrame:
        return work(self.model, inputs, context)

    def _prepare(self, step: Step[Evaluator], base: Stage) -> pd.DataFrame | None:
        if type(step.component).prepare is Evaluator.prepare:
            return None
        return self._table(step, base, f"{BASE}/{step.name} inputs", "prepared", None)

    def _table(
        self, step: Step[Evaluator], stage: Stage, label: str, name: Table, prepared: pd.DataFrame | None
    ) -> pd.DataFrame:
        fingerprint = stage.record.fingerprint
        work: Any = step.component.measure if name == "items" else step.component.prepare

        def compute(scratch: Path) -> pd.DataFrame:
            if stage.model is None:
                raise MethodError("Another job pruned the cache while this one read it. Run it again.")
            computing()
            return self._ask(work, step.inputs, replace(self._context(step, fingerprint, scratch), prepared=prepared))

        with self.meter.step(label) as computing:
            return self.cache.table(step, fingerprint, name, prepared, compute)

    def _context(self, step: Step[Method] | Step[Evaluator], fingerprint: str, scratch: Path) -> Context:
        if torch := sys.modules.get("torch"):
            torch.manual_seed(step.seed)
        # Shipped components share cached work with each other, so nothing of one alone is in this key.
        key = self.plan.key(fingerprint, "" if is_shipped(type(step.chosen)) else step.source)
        run_seed = self.plan.settings.seed
        return Context(step.seed, run_seed, key, self.plan.cache, scratch, generation=step.generation or 1)

    def _record(self, name: str, **more: Any) -> StageRecord:
        return StageRecord(
            name=name, fingerprint=self.identity.fingerprint, system_prompt=self.model.system_prompt, **more
        )
