"""From a stage's items to its figures, compared with the base's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from evenhand.component import Evaluator
from evenhand.errors import EvenhandError
from evenhand.pipeline.plan import Plan
from evenhand.pipeline.stage_cache import Stage
from evenhand.pipeline.subsets import Subsets, subsets_of
from evenhand.results.artifact import EXAMPLES, Artifact
from evenhand.results.record import StageRecord
from evenhand.stats import Estimate, Treatment, tabulate
from evenhand.stats.checks import Check
from evenhand.stats.estimate import ALL, HELD_OUT, Estimates
from evenhand.stats.examples import examples
from evenhand.stats.judgement import is_harm, judge_stage

PRUNED_FROM = 1  # percent of zeros, which a dense model does not reach
CAPTION = "These are the clearest of many items, so they illustrate a result and do not prove one."


@dataclass(frozen=True)
class Compared:
    """The first three are by evaluator."""

    items: dict[str, pd.DataFrame]
    estimates: dict[str, list[Estimate]]
    reference: dict[str, list[Estimate]]  # the base's, over the same subsets
    checks: list[Check]
    artifacts: list[Artifact]
    warnings: list[str]


class Comparison:
    """Give it the stages in order, the base first."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.subsets = plan, Subsets(plan.held_out)
        self.records: list[StageRecord] = []
        self.base: dict[str, pd.DataFrame] = {}
        self.base_estimates: dict[str, list[Estimate]] = {}  # over all items
        self.tables: list[pd.DataFrame] = []

    @property
    def metrics(self) -> pd.DataFrame:
        """The rows of metrics.csv so far."""
        return pd.concat(self.tables, ignore_index=True)

    def add(
        self, stage: Stage, measured: dict[str, pd.DataFrame], prepared: dict[str, pd.DataFrame | None]
    ) -> Compared:
        is_base, name = not self.records, stage.record.name
        self.records.append(stage.record)
        self.base = self.base or measured
        self.subsets.note_edited(stage.edited)
        found = Compared({}, {}, {}, [], _inputs(prepared) if is_base else [], [] if is_base else self._caveats())
        treatments: dict[tuple[str, str], list[tuple[Treatment, Treatment]]] = {}
        cases = []
        for step in self.plan.evaluators:
            evaluator, items, base = step.component, measured[step.name], self.base[step.name]
            twice = sum(type(each.component) is type(evaluator) for each in self.plan.evaluators) > 1
            if not items["id"].is_unique or not items["id"].equals(base["id"]):
                raise EvenhandError(f"evaluator.{step.name} must give the same unique ids at {name} as at the base.")
            said = [*evaluator.warnings(items, prepared[step.name]), *evaluator.change_warnings(items, base)]
            found.warnings.extend(f"In {step.name}: {each}" if twice else each for each in said)
            found.items[step.name] = items = self.subsets.marked(items, evaluator.text_columns)
            estimates, subsets = self._estimates(evaluator, items, base), subsets_of(items)
            whole = self.base_estimates.setdefault(step.name, estimates)
            found.estimates[step.name] = estimates + self._in_subsets(evaluator, items, base, subsets)
            found.reference[step.name] = whole + self._in_subsets(evaluator, base, base, {} if is_base else subsets)
            shown = evaluator.artifacts(items, base)
            found.artifacts.extend(replace(each, name=f"{step.name}_{each.name}") for each in shown)
            if is_base:
                cases += _cases(step.name, [(None, each) for each in evaluator.treatments(items, base)])
                continue
            own = _treatments(evaluator, items, base, subsets)
            treatments |= {(step.name, subset): pairs for subset, pairs in own.items()}
            cases += _cases(step.name, own.get(HELD_OUT, own[ALL]))
        if cases:
            found.artifacts.append(Artifact(EXAMPLES, "Examples", pd.DataFrame(cases), CAPTION, sensitive=True))
        if is_base:
            found.warnings.extend(_rounding_warnings(stage.record.rounding_noise or 0, found.estimates))
            self.tables.append(tabulate(name, found.estimates))
            return found
        table, checks = judge_stage(name, found.estimates, found.reference, treatments)
        self.tables.append(table)
        found.checks.extend(checks)
        stage.record.harms = list(filter(is_harm, checks))
        return found

    def _in_subsets(
        self, evaluator: Evaluator, items: pd.DataFrame, base: pd.DataFrame, subsets: dict[str, pd.Series]
    ) -> list[Estimate]:
        parts = {subset: self._estimates(evaluator, items[rows], base[rows]) for subset, rows in subsets.items()}
        return [replace(each, subset=subset) for subset, own in parts.items() for each in own]

    def _estimates(self, evaluator: Evaluator, items: pd.DataFrame, base: pd.DataFrame) -> list[Estimate]:
        found = list(evaluator.estimates(items, base))
        if self.records[0].starts_with_bos or not evaluator.opens_text:
            return found
        return [_behind(each, str(self.records[0].start_token)) for each in found]

    def _caveats(self) -> list[str]:
        """What the latest stage has done to the model that a reader may not expect."""
        (base, *_), (before, after), found = self.records, self.records[-2:], []
        replaced = any(step.replaces for step in self.plan.methods if step.stage == after.name)
        if before.footprint and after.footprint and not replaced:
            was, now = before.footprint.sparsity, after.footprint.sparsity
            if was > PRUNED_FROM and now < was:
                found.append(
                    f"This stage filled in zeros of a pruned model: sparsity fell from {was:.2f}% to {now:.2f}%. "
                    "To keep them, prune afterwards."
                )
        if after.start_token != base.start_token:
            found.append(
                f"This stage opens plain text with {after.start_token}, and the base with {base.start_token}. "
                "If both have one of these tokens, model.start_token makes them use it."
            )
        return found


def _rounding_warnings(noise: float, estimates: Estimates) -> list[str]:
    """A run in 16 bits measures its own rounding noise, within which a margin on a log-probability may lie."""
    within = dict.fromkeys(
        f"{name}'s {metric.name} ({metric.margin:g})"
        for name, own in estimates.items()
        for metric in (each.metric for each in own)
        if metric.scale in ("nats", "log-odds") and metric.margin and metric.margin < noise
    )
    return [
        f"Rounding in 16 bits moves the gap of a single pair by about {noise:.2g} nats, which is more than the margin "
        f"of {', '.join(within)}. Means over many items are much less affected, but single items, small groups and "
        "the sizes of gaps may differ on another machine. To avoid this, use model.dtype=float32."
    ] * bool(within)


def _treatments(
    evaluator: Evaluator, items: pd.DataFrame, base: pd.DataFrame, subsets: dict[str, pd.Series]
) -> dict[str, list[tuple[Treatment, Treatment]]]:
    """By subset, each treatment at the base and now."""
    parts = {ALL: (items, base)} | {name: (items[rows], base[rows]) for name, rows in subsets.items() if not rows.all()}
    return {
        name: list(zip(evaluator.treatments(was, was), evaluator.treatments(now, was), strict=True))
        for name, (now, was) in parts.items()
    }


def _cases(evaluator: str, pairs: Sequence[tuple[Treatment | None, Treatment]]) -> list[dict[str, object]]:
    return [{"evaluator": evaluator} | each for before, after in pairs for each in examples(before, after)]


def _behind(estimate: Estimate, token: str) -> Estimate:
    protocol = f"{estimate.metric.protocol.replace(', one BOS', '')}, after {token}"
    return replace(estimate, metric=replace(estimate.metric, protocol=protocol))


def _inputs(prepared: dict[str, pd.DataFrame | None]) -> list[Artifact]:
    caption = "Chosen once, on the base model, and the same at every stage."
    return [
        Artifact(name, f"Inputs of {name}", table, caption, sensitive=True)
        for name, table in prepared.items()
        if table is not None
    ]
