"""`fail_fast=true`: a gate measures its cheapest evaluators first, and stops once it has surely failed."""

import logging
from dataclasses import replace

from evenhand.component import Evaluator
from evenhand.pipeline.comparison import Comparison
from evenhand.pipeline.cost import Estimator
from evenhand.pipeline.gate import judge
from evenhand.pipeline.plan import Plan, Step
from evenhand.pipeline.stages import Stages
from evenhand.stats.proportions import ALPHA

log = logging.getLogger(__name__)
GROWTH = 3  # each round loads the model again, so it must measure this many times as much as the last
EARLY_ALPHA = ALPHA / 1000  # so that the early looks add next to nothing to the gate's rate of false failures
REASON = "The gate had already failed. To measure it too, set fail_fast=false."


def screened(plan: Plan, stages: Stages) -> Plan:
    """The plan without the evaluators that are no longer needed. What was measured here is in the cache."""
    estimator = Estimator()
    sizes = {step.name: estimator.size(plan, step) for step in plan.evaluators}
    order, last = sorted(sizes, key=sizes.__getitem__), 0.0
    for count in range(1, len(order)):
        if (total := sum(sizes[name] for name in order[:count])) < GROWTH * last:
            continue
        last, steps = total, [step for step in plan.evaluators if step.name in order[:count]]
        if _surely_fails(part := _only(plan, steps), stages):
            log.info("The gate has failed, so these are not measured: %s.", ", ".join(order[count:]))
            return part
    return plan


def _only(plan: Plan, steps: list[Step[Evaluator]]) -> Plan:
    given, names = plan.settings.evaluator or {}, [step.name for step in steps]
    left_out = (plan.settings.left_out or {}) | {name: REASON for name in given if name not in names}
    settings = replace(plan.settings, evaluator={name: given[name] for name in names}, left_out=left_out)
    return replace(plan, settings=settings, evaluators=steps)


def _surely_fails(plan: Plan, stages: Stages) -> bool:
    comparison = Comparison(plan)
    for step in (None, *plan.methods):
        stage = stages.get(step)
        if step is None or step is plan.methods[-1]:
            found = comparison.add(stage, stages.measure(stage, plan.evaluators), stages.prepared)
    gate = judge(stage.record.name, found.estimates, found.reference, found.checks)
    sure = [each.p_adjusted for each in gate.checks if each.outcome == "fail" and each.p_adjusted is not None]
    return bool(gate.degraded) or min(sure, default=1) <= EARLY_ALPHA
