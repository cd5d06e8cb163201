"""Recognises a run of the same experiment that another release made.

An experiment's id is a hash of what its components load, which an upgrade may change by as little as a new column.
Such a run is known by what its record states: the config, the data's hashes and the model.
"""

from dataclasses import asdict
from datetime import datetime
from typing import Any

from evenhand.pipeline.plan import Plan
from evenhand.pipeline.provenance import made_with
from evenhand.results.migration import in_todays_options
from evenhand.results.record import OPERATIONAL, RunRecord
from evenhand.support.presets import choices, merged, preset


def is_before_upgrade(plan: Plan, earlier: RunRecord) -> bool:
    return (
        earlier.made_with != made_with(plan)
        and _request(earlier.config) == _request(_after_its_pilot(plan, earlier))
        and all(plan.data.hashes.get(name, content) == content for name, content in earlier.data.items())
        and _same_models(plan, earlier)
    )


def _after_its_pilot(plan: Plan, earlier: RunRecord) -> dict[str, Any]:
    """The plan's config, with the choices that an audit made as it ran: the evaluators left out and limits lifted."""
    config, then = asdict(plan.settings), earlier.config.get("evaluator") or {}
    kept = {name: each for name, each in config["evaluator"].items() if name not in earlier.left_out}
    for step in plan.unlimited:
        if step.name in kept and then.get(step.name, {}).get("limit") is None:
            kept[step.name]["limit"] = None
    return config | {"evaluator": kept}


def _request(config: dict[str, Any]) -> dict[str, Any]:
    """What was asked for, however the release spelled it."""
    asked = {key: value for key, value in in_todays_options(config).items() if key not in OPERATIONAL}
    for group in ("model", "corpus"):
        if (name := asked[group].get("name")) in choices(group):
            asked[group] = merged(preset(group, name), asked[group])
    asked["dataset"] = {key: value for key, value in asked["dataset"].items() if value is not None}
    for group in ("method", "evaluator"):
        asked[group] = list((asked.get(group) or {}).items())  # their order counts
    return asked


def _same_models(plan: Plan, earlier: RunRecord) -> bool:
    source, stated = plan.source, earlier.model
    if (stated.name_or_path, stated.revision, stated.dtype) != (source.name_or_path, source.revision, source.dtype):
        return False
    then = datetime.fromisoformat(earlier.ended or earlier.started).timestamp() + 1  # it is in whole seconds
    base = earlier.stages[0].fingerprint if earlier.stages else None
    others = [each for step in plan.steps for each in step.component.checkpoints(step.inputs)]
    return all(each.is_unchanged_since(then, base) for each in (others if source.revision else [source, *others]))
