"""A stored run's config in today's options, so that it can be compared with a new run's."""

from typing import Any

from evenhand.support.presets import choices, defaults_for, merged, preset

# What a class did before it had these options. For every other new option, that is what its default does.
_BEFORE = {"evenhand.methods.btbr.BTBR": {"triples": "spans", "target": {"spill_weight": 0.0}}}


def in_todays_options(config: dict[str, Any]) -> dict[str, Any]:
    """Fill in each option that is newer than the run, with the value that does what the run did."""
    config = dict(config)
    if (name := (config.get("dataset") or {}).get("name")) in choices("dataset"):
        shipped = preset("dataset", name)
        own = {key: value for key, value in config["dataset"].items() if value is not None or key in shipped}
        config["dataset"] = shipped | own
    for group in ("method", "evaluator"):
        for name, entry in (config.get(group) or {}).items():
            if target := entry.get("_target_"):
                earlier = merged(defaults_for(group, target), _BEFORE.get(target, {}))
                config[group] = config[group] | {name: merged(earlier, entry)}
    return config
