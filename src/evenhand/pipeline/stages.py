"""Getting each stage, and measuring it. One model is loaded, and the methods change it in place."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from evenhand.component import Context, Evaluator, Method, Outcome
from evenhand.errors import MethodError
from evenhand.methods.strength import Scalable
from evenhand.models import Identity, Model, identify
from evenhand.models.attachments import hooks
from evenhand.models.black_box import BlackBox
from evenhand.models.footprint import footprint
from evenhand.models.identity import restore_changes, save_changes
from evenhand.models.tokenizer import start_token
from evenhand.pipeline.components import check_parts
from evenhand.pipeline.meter import Meter
from evenhand.pipeline.pilot import after_cached_pilot, after_pilot
from evenhand.pipeline.plan import Plan, Step
from evenhand.pipeline.rounding import measure_rounding
from evenhand.pipeline.stage_cache import Stage, StageCache, Table
from evenhand.results.record import BASE, Footprint, StageRecord
from evenhand.results.sources import is_shipped
from evenhand.results.warned import collecting, distinct


def count_steps(plan: Plan) -> int:
    return len(plan.methods) + (len(plan.methods) + 1) * len(plan.evaluators)


def cached_steps(plan: Plan) -> int:
    """How many methods and measurements the cache holds. Loads no weights."""
    cache = StageCache(plan)
    return cache.count_known(cache.known_stages())


class Stages:
    """Ask for the stages in order. If everything is cached and no model is to be saved, no weights load."""

    model: Model | BlackBox
    identity: Identity
    prepared: dict[str, pd.DataFrame | None]  # by evaluator; there once the base has been measured

    def __init__(self, plan: Plan, meter: Meter, journal: Path | None) -> None:
        """`journal` is a folder for the replies of a server."""
        self.journal, plan = journal, after_cached_pilot(plan)
        self.plan, self.meter, self.cache = plan, meter, StageCache(plan)
        known = self.cache.known_stages()
        complete = not (plan.settings.save_model or plan.pilots) and self.cache.count_known(known) == count_steps(plan)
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
            stage = self._advance(step, computing) if step else self._load(computing)
        if isinstance(self.model, Model) and (step is None or step.replaces):
            lacks = self.model.lacking()
            for later in self.plan.steps_after(step):
                check_parts(later.name, later.component, lacks)
        return replace(stage, model=self.model)

    def measure(self, stage: Stage) -> dict[str, pd.DataFrame]:
        """The items of each evaluator."""
        if stage.record.name == BASE:
            self.prepared = {step.name: self._prepare(step, stage) for step in self.plan.evaluators}
        return {
            step.name: self._table(step, stage, f"{stage.record.name}/{step.name}", "items", self.prepared[step.name])
            for step in self.plan.evaluators
        }

    def _load(self, computing: Callable[[], None]) -> Stage:
        computing()
        with collecting() as logged:
            self.model = self.plan.source.load()
            self.identity = _identify(self.model)
        if isinstance(self.model, BlackBox):
            self.model.remember_in(self.journal)
        noise = measure_rounding(self.model) if isinstance(self.model, Model) else None
        stage = Stage(self._record(BASE, warnings=logged, rounding_noise=noise))
        self.cache.note_base(stage)
        return stage

    def _advance(self, step: Step[Method], computing: Callable[[], None]) -> Stage:
        model, before = self.model, self.identity

        def compute(scratch: Path) -> Stage:
            computing()
            outcome = self._apply(step, self._context(step, before.fingerprint, scratch))
            unchanged = ["This stage changed nothing in the model."] if self.identity == before else []
            record = self._record(
                step.stage,
                method=step.name,
                changed=self.identity.changed_since(before),
                facts=outcome.facts,
                artifacts=[artifact.describe() for artifact in outcome.artifacts],
                warnings=outcome.warnings + unchanged,
            )
            return Stage(record, None, outcome.artifacts, outcome.edited, outcome.files)

        if isinstance(model, BlackBox):  # it has no weights to store, and what changes it takes no time
            return compute(Path())

        def restore(folder: Path) -> None:
            restore_changes(model, folder)
            self.identity = identify(model)
            model.stored_as = model.stored_as if self.identity.same_network(before) else None

        def save(folder: Path) -> None:
            save_changes(model, before, self.identity, folder)

        stage = self.cache.stage(step, before.fingerprint, compute, save, restore)
        stage.record.fingerprint = self.identity.fingerprint  # figures go under the weights that are really there
        return stage

    def _apply(self, step: Step[Method], context: Context) -> Outcome:
        model: Any = self.model
        before, hooked, files = self.identity, _hooks(model), getattr(model, "packed_files", None)
        stored_as = getattr(model, "stored_as", None)
        with collecting(context.cache.modules) as logged:
            if isinstance(step.component, Scalable):
                outcome = step.component.apply_scaled(model, step.inputs, step.development, context)
            else:
                outcome = step.component.apply(model, step.inputs, context)
        if left := list(_hooks(model) - hooked):
            raise MethodError(
                f"method.{step.name} left a hook on {left[0]}, which can be neither cached nor saved. "
                "Make the change in the weights, and remove the hook."
            )
        self.identity = _identify(model)
        if files and model.packed_files == files and not self.identity.same_network(before):
            model.packed_files = None  # those files no longer hold this model
        if stored_as and model.stored_as is stored_as and not self.identity.same_network(before):
            model.stored_as = None
        return replace(outcome, warnings=distinct(logged, outcome.warnings))

    def _prepare(self, step: Step[Evaluator], base: Stage) -> pd.DataFrame | None:
        if type(step.component).prepare is Evaluator.prepare:
            return None
        return self._table(step, base, f"{BASE}/{step.name} inputs", "prepared", None)

    def _table(
        self, step: Step[Evaluator], stage: Stage, label: str, name: Table, prepared: pd.DataFrame | None
    ) -> pd.DataFrame:
        model, fingerprint = stage.model, stage.record.fingerprint
        work: Any = step.component.measure if name == "items" else step.component.prepare

        def compute(scratch: Path) -> pd.DataFrame:
            if model is None:
                raise MethodError("Another job pruned the cache while this one read it. Run it again.")
            computing()
            with model.finite() if isinstance(model, Model) else nullcontext():
                return work(model, step.inputs, replace(self._context(step, fingerprint, scratch), prepared=prepared))

        with self.meter.step(label) as computing:
            return self.cache.table(step, fingerprint, name, prepared, compute)

    def _context(self, step: Step[Method] | Step[Evaluator], fingerprint: str, scratch: Path) -> Context:
        torch.manual_seed(step.seed)
        # Shipped components share cached work with each other, so nothing of one alone is in this key.
        key = self.plan.key(fingerprint, "" if is_shipped(type(step.component)) else step.source)
        run_seed = self.plan.settings.seed
        return Context(step.seed, run_seed, key, self.plan.cache, scratch, generation=step.generation or 1)

    def _record(self, name: str, **more: Any) -> StageRecord:
        model = self.model
        record = StageRecord(name=name, fingerprint=self.identity.fingerprint, **more)
        record.system_prompt = model.system_prompt
        if isinstance(model, Model):
            sparsity, bits, megabytes = footprint(model)
            record.footprint = Footprint(sparsity=sparsity, bits=bits, megabytes=megabytes) if bits else None
            if model.info.kind == "causal":
                tokenizer = model.tokenizer
                record.start_token = tokenizer.convert_ids_to_tokens(start_token(tokenizer))
                record.starts_with_bos = record.start_token == (tokenizer.bos_token or tokenizer.eos_token)
        return record


def _identify(model: Model | BlackBox) -> Identity:
    return identify(model) if isinstance(model, Model) else Identity(model.identity(), {})


def _hooks(model: Model | BlackBox) -> Counter[str]:
    return Counter(hooks(model.network) if isinstance(model, Model) else [])
