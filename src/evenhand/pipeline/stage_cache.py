"""What the cache holds of a plan. Whether a stage or a measurement is computed or reused is decided here alone."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from evenhand.component import Evaluator, Method
from evenhand.pipeline.plan import Plan, Step
from evenhand.results.artifact import Artifact
from evenhand.results.cache import read_tables, write_tables
from evenhand.results.record import BASE, StageRecord

_OUTCOME = "outcome.json"
Table = Literal["items", "prepared"]


@dataclass(frozen=True)
class Stage:
    record: StageRecord
    model: Any = None  # None if all that is wanted of it is cached; else good until the next stage
    artifacts: list[Artifact] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)


class StageCache:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.cache = plan, plan.cache

    def known_stages(self) -> list[Stage]:
        """The base and the stages after it, as far as they are all there. Loads no weights."""
        found: list[Stage] = []
        for step in (None, *self.plan.methods) if self.plan.source.on_disk else ():
            key = self._key(step, found[-1].record.fingerprint) if step else self._base_key()
            if (folder := self.cache.find("stages", key)) is None:
                break
            found.append(_read(step, folder))
        return found

    def known_steps(self, stages: list[Stage]) -> set[str]:
        """The names of the plan's methods and measurements that are there, given its `known_stages`."""
        names = {stage.record.name for stage in stages[1:]}
        for step in self.plan.evaluators if stages else ():
            folder = self.cache.find("items", self._key(step, stages[0].record.fingerprint, "prepared", None))
            prepared = read_tables(folder)["prepared"] if folder else None
            keys = {each.record.name: self._key(step, each.record.fingerprint, "items", prepared) for each in stages}
            names |= {f"{name}/{step.name}" for name, key in keys.items() if self.cache.find("items", key)}
        return names

    def known_items(self, steps: list[Step[Evaluator]]) -> dict[str, pd.DataFrame]:
        """The base's items of those steps that are there. Loads no weights."""
        return {
            step.name: read_tables(folder)["items"]
            for base in self.known_stages()[:1]
            for step in steps
            if (folder := self.cache.find("items", self._key(step, base.record.fingerprint, "items", None)))
        }

    def note_base(self, stage: Stage) -> None:
        """Note which content the model's files load as, so that a later run can find its results without them."""
        if self.plan.source.on_disk:
            folder = self.cache.find("stages", key := self._base_key())
            if folder is None or _read(None, folder).record != stage.record:
                with self.cache.locked(key):
                    self.cache.store("stages", key, lambda draft: _write(stage, draft))

    def stage(
        self,
        step: Step[Method],
        before: str,
        compute: Callable[[Path], Stage],
        save: Callable[[Path], None],
        restore: Callable[[Path], None],
    ) -> Stage:
        """Either `restore` the stage's weights from a folder, or `compute(scratch folder)` it and `save` them."""

        def make(scratch: Path) -> None:
            self.cache.discard("weights", key)  # so that a kill below cannot pair old weights with a new outcome
            made = compute(scratch)
            self.cache.store("stages", key, lambda draft: _write(made, draft))
            self.cache.store("weights", key, save)

        with self.cache.provided(key := self._key(step, before), ["stages", "weights"], make) as found:
            if found:
                restore(found[1])
            stage = _read(step, self.cache.root / "stages" / key)
        self.cache.prune()
        return stage

    def table(
        self,
        step: Step[Evaluator],
        fingerprint: str,
        name: Table,
        prepared: pd.DataFrame | None,
        compute: Callable[[Path], pd.DataFrame],
    ) -> pd.DataFrame:
        key = self._key(step, fingerprint, name, prepared)
        return self.cache.tables("items", key, lambda scratch: {name: compute(scratch)})[name]

    def _key(self, step: Step[Method] | Step[Evaluator], fingerprint: str, *more: object) -> str:
        return self.plan.key(step.key(fingerprint, *more))

    def _base_key(self) -> str:
        source = self.plan.source
        return self.plan.key(BASE, source.stamp(), source.companions(), source.dtype, source.device_type)


def _write(stage: Stage, folder: Path) -> None:
    described = {"record": stage.record.model_dump(), "edited": stage.edited, "files": list(stage.files)}
    (folder / _OUTCOME).write_text(json.dumps(described))
    for number, content in enumerate(stage.files.values()):
        (folder / f"file-{number}").write_bytes(content)
    write_tables({artifact.name: artifact.table for artifact in stage.artifacts}, folder)


def _read(step: Step[Method] | None, folder: Path) -> Stage:
    stored, tables = json.loads((folder / _OUTCOME).read_bytes()), read_tables(folder)
    names = {"name": step.stage, "method": step.name} if step else {"name": BASE, "method": None}
    record = StageRecord(**stored["record"] | names)
    artifacts = [Artifact.restore(each, tables[each["name"]]) for each in record.artifacts]
    files = {name: (folder / f"file-{number}").read_bytes() for number, name in enumerate(stored["files"])}
    return Stage(record, None, artifacts, stored["edited"], files)
