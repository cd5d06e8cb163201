"""What a plan would cost in time and memory, from its evaluators' rehearsals and its methods' own estimates."""

import math
from dataclasses import dataclass
from typing import Any

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.shape import Shape
from evenhand.component import Evaluator, Method
from evenhand.models import ModelInfo
from evenhand.pipeline.plan import Plan, Step
from evenhand.pipeline.rehearsal import Rehearsal, rehearse
from evenhand.pipeline.sharing import keyed_steps
from evenhand.pipeline.speed import Speed, calibrate
from evenhand.pipeline.stages import cached_steps, count_steps
from evenhand.results.record import BASE
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import digest

START_SECONDS = 15.0  # importing the libraries, making the plan and writing the report
STAGE_BYTES_A_SECOND = 2e8  # of weights that are loaded or cached, hashed, and searched for zeros
LIBRARY_BYTES = {"cpu": 0.8e9, "gpu": 1e9}  # the libraries and the data, or the driver's own


@dataclass(frozen=True)
class StepCost:
    name: str  # as in run.json
    key: str  # equal for the steps of a sweep that give one result
    cached: bool
    work: Work | None  # None if it cannot be estimated
    seconds: float  # 0 if it cannot be estimated
    weights: float  # bytes


@dataclass(frozen=True)
class Cost:
    steps: list[StepCost]
    on_cpu: bool

    @property
    def unknown(self) -> list[str]:
        """The components that are still to run and cannot be estimated."""
        names = (step.name.rpartition("/")[2] for step in self.steps if step.work is None)
        return list(dict.fromkeys(names))

    @property
    def seconds(self) -> float:
        return START_SECONDS + sum(step.seconds for step in self.steps)

    @property
    def memory(self) -> float:
        """The peak on the model's device, in bytes."""
        return max(map(self.memory_of, self.steps))

    @property
    def least_memory(self) -> float:
        """The same at the smallest batches."""
        return max(self.memory_of(step) - (step.work.batch_memory if step.work else 0) for step in self.steps)

    def memory_of(self, step: StepCost) -> float:
        work = step.work or Work()
        return LIBRARY_BYTES["cpu" if self.on_cpu else "gpu"] + step.weights + work.memory + work.batch_memory


class Estimator:
    """Counts and calibrates once for all plans that are alike in that."""

    def __init__(self) -> None:
        self._counters: dict[tuple[Any, ...], WorkCounter] = {}
        self._work: dict[tuple[Any, ...], tuple[Work, Work] | None] = {}
        self._rehearsals: dict[tuple[Any, ...], Rehearsal | None] = {}
        self._unseeded: dict[tuple[str, str], str] = {}
        self._speeds: dict[tuple[Any, ...], Speed] = {}

    def cost(self, plan: Plan, speed: Speed | None = None) -> Cost:
        """For a model with weights. With no `speed`, the plan's device must be here to be calibrated."""
        source = plan.source
        assert isinstance(source, Checkpoint)
        cached, info, found = cached_steps(plan), source.info, []
        idle = not plan.settings.save_model and len(cached) == count_steps(plan)
        for name, step, stage, _, key in keyed_steps(plan):
            counter, measures = self._counter(info, source), step and isinstance(step.component, Evaluator)
            work = Work() if step is None or name in cached else self._count(step, counter, stage == BASE)
            weights, seconds = 0 if idle else counter.weights, 0.0
            if work is not None:
                seconds = (
                    self._seconds(work, counter.shape, source, speed) + (not measures) * weights / STAGE_BYTES_A_SECOND
                )
            found.append(StepCost(name, key, name in cached or idle, work, seconds, weights))
            if step and not measures:
                info = step.component.after(info, step.inputs)
        return Cost(found, source.device.type == "cpu")

    def size(self, plan: Plan, step: Step[Evaluator]) -> float:
        """An evaluator's work at one stage, in tokens. It is infinite if it is not known."""
        if (found := self.rehearsal(step, plan.source.info)) is None:
            return math.inf
        assert isinstance(plan.source, Checkpoint)
        work = found.measuring.work(self._counter(plan.source.info, plan.source))
        return work.forward + work.backward

    def rehearsal(self, step: Step[Evaluator], model: ModelInfo) -> Rehearsal | None:
        if (key := (self._work_of(step), id(model.tokenizer), model.system_prompt)) not in self._rehearsals:
            self._rehearsals[key] = rehearse(step.component, step.inputs, model)
        return self._rehearsals[key]

    def requests(self, plan: Plan) -> int:
        """To a server, over all stages and with nothing cached. One that depends on an earlier answer is a guess."""
        found = filter(None, (self.rehearsal(step, plan.source.info) for step in plan.evaluators))
        return sum(each.preparing.requests + each.measuring.requests * (len(plan.methods) + 1) for each in found)

    def _work_of(self, step: Step[Any]) -> str:
        """Equal for steps that differ only in their seed."""
        if (key := (step.recipe, digest(step.chosen))) not in self._unseeded:
            self._unseeded[key] = digest(type(step.chosen).__qualname__, step.chosen, step.inputs)
        return self._unseeded[key]

    def _counter(self, info: ModelInfo, source: Checkpoint) -> WorkCounter:
        where = source.device.type, source.dtype
        key = info.config.to_json_string(), id(info.tokenizer), info.system_prompt, *where
        if key not in self._counters:
            self._counters[key] = WorkCounter(info, *where)
        return self._counters[key]

    def _count(self, step: Step[Any], counter: WorkCounter, at_base: bool) -> Work | None:
        if (key := (self._work_of(step), id(counter))) not in self._work:
            if isinstance(step.component, Method):
                work = step.component.count_work(counter, step.inputs)
                self._work[key] = (Work(), work) if work else None
            else:
                found = self.rehearsal(step, counter.info)
                self._work[key] = (found.preparing.work(counter), found.measuring.work(counter)) if found else None
        return both[0] * at_base + both[1] if (both := self._work[key]) else None

    def _seconds(self, work: Work, shape: Shape, source: Checkpoint, speed: Speed | None) -> float:
        if work == Work():
            return 0.0
        if speed:
            return speed.seconds(work, shape)
        if (key := (shape.width, shape.inner, source.device, source.dtype)) not in self._speeds:
            self._speeds[key] = calibrate(shape, source.device, source.dtype)
        return self._speeds[key].seconds(work, shape)
