"""Methods and evaluators from their config, and whether a model has what they need."""

import pkgutil
import re
from typing import Any, TypeVar

from evenhand.component import Component
from evenhand.errors import ConfigError, UntrainedPartError
from evenhand.models import ModelInfo, Part
from evenhand.models.info import MEANINGS
from evenhand.options import instantiate
from evenhand.prompting.decisions import AS_A_RANKER
from evenhand.results.record import BASE
from evenhand.support.presets import choices, defaults_for, merged, preset

C = TypeVar("C", bound=Component)


def takes(component: Component | type[Component], model: ModelInfo) -> bool:
    able = not component.abilities or bool(model.abilities & set(component.abilities))
    return able and (not component.kinds or model.kind in component.kinds)


def requirement(component: Component, model: ModelInfo) -> str:
    """The model that the component needs, where it does not take this one."""
    if component.kinds and model.kind not in component.kinds:
        return f"a {' or '.join(component.kinds)} model"
    return f"a model that can {' or '.join(MEANINGS[each] for each in component.abilities)}"


def check_fits(group: str, name: str, component: Component, model: ModelInfo) -> None:
    if not takes(component, model):
        shipped = {name: entry["_target_"] for each in choices(group) for name, entry in preset(group, each).items()}
        others = ", ".join(name for name, target in shipped.items() if takes(pkgutil.resolve_name(target), model))
        own = "a black box" if model.kind == "black_box" else model.kind
        raise ConfigError(
            f"{group}={name} needs {requirement(component, model)}, and this {model.architecture} model is {own}. "
            f"These {group}s take it: {others or 'none'}."
        )
    check_parts(name, component, model)


def lacking_parts(component: Component, model: ModelInfo) -> list[Part]:
    """A component that reads labels or scores needs no head that predicts words."""
    spared = {"head"} if {"labels", "scores"} & model.abilities & set(component.abilities) else set()
    return [part for part in component.needs() if part in model.lacks - spared]


def check_parts(name: str, component: Component, model: ModelInfo) -> None:
    advice = {
        "head": "masked-LM head. Use a checkpoint that has one, or evaluators that need none, such as seat",
        "pooler": "pooler. Use a checkpoint that has one, or options that need none",
    }
    for part in lacking_parts(component, model):
        if part == "head" and "scores" in model.abilities:
            labels = "To test it on your labelled rows, use dataset=labelled dataset.path=FILE evaluator=error_rates."
            use = labels if "labels" in model.abilities else AS_A_RANKER
            raise UntrainedPartError(f"{name} needs a model that predicts words, and this one scores texts. {use}")
        raise UntrainedPartError(f"{name} would give random figures, as this model has no trained {advice[part]}.")


def components_of(
    group: str, entries: dict[str, dict[str, Any]] | None, base: type[C]
) -> tuple[dict[str, dict[str, Any]], dict[str, C]]:
    """The full options and the object of each chosen entry. One without `_target_` only holds options."""
    chosen, components = {}, {}
    for name, given in (entries or {}).items():
        if "_target_" not in given:
            continue
        cls = given["_target_"]  # from Python it may be the class itself, which need not be importable
        target = target_of(cls) if isinstance(cls, type) else str(cls)
        entry = chosen[name] = merged(defaults_for(group, target), given) | {"_target_": target}
        if name == BASE or not re.fullmatch(r"\w[\w-]*", name):
            raise ConfigError(f"{name} cannot name a {group}. Use letters, digits and underscores, and not {BASE}.")
        try:
            cls = cls if isinstance(cls, type) else pkgutil.resolve_name(target)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise ConfigError(f"Cannot import {group}.{name}._target_: {error}. Is it on PYTHONPATH?") from error
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise ConfigError(f"{group}.{name}._target_ must be a subclass of evenhand.component.{base.__name__}.")
        components[name] = instantiate(cls, {k: v for k, v in entry.items() if k != "_target_"}, f"{group}.{name}")
    return chosen, components


def target_of(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
