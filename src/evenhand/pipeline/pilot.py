"""An audit's pilot: a few prompts show which evaluators would be void for this model, and their time goes to others."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from evenhand.pipeline.plan import Piloted, Plan
from evenhand.pipeline.stage_cache import StageCache
from evenhand.results.warned import TERMINAL_ONLY

log = logging.getLogger(__name__)


def after_pilot(plan: Plan, items: Mapping[str, pd.DataFrame]) -> Plan:
    """The plan that is left, given the items of each of its pilots. A run's identity stays that of the first plan."""
    void = {
        step.name: reason
        for step in plan.pilots
        if isinstance(step.component, Piloted) and (reason := step.component.pilot_obstacle(items[step.name]))
    }
    if len(void) == len(plan.evaluators):  # nothing could use their time, and their figures will say why they are void
        void = {}
    for name, reason in void.items():
        log.warning("%s is left out. %s", name, reason, extra=TERMINAL_ONLY)
    whole = {step.name: step for step in plan.unlimited} if len(void) == len(plan.pilots) else {}
    steps = [whole.get(step.name, step) for step in plan.evaluators if step.name not in void]
    given = plan.settings.evaluator or {}
    options = {step.name: given[step.name] | {"limit": step.component.limit} for step in steps}
    settings = replace(plan.settings, evaluator=options, left_out=(plan.settings.left_out or {}) | void)
    return replace(plan, settings=settings, evaluators=steps, pilots=[], unlimited=[])


def after_cached_pilot(plan: Plan) -> Plan:
    """The same if the cache has the pilots' items, and otherwise the plan as it is. Loads no weights."""
    if not (plan.pilots or plan.unlimited):
        return plan
    items = StageCache(plan).known_items(plan.pilots)
    return after_pilot(plan, items) if len(items) == len(plan.pilots) else plan
