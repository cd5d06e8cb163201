"""The options of a choice: defaults from its YAML file, and meanings from the docstrings under its class's fields."""

import inspect
import pkgutil
from collections.abc import Iterator
from dataclasses import MISSING, asdict, dataclass, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import yaml
from pydantic.fields import FieldInfo

from evenhand.errors import ConfigError
from evenhand.support.presets import choices, defaults_for, merged

# Named as text, since importing them loads torch.
_SPECS = {
    "model": "evenhand.models.ModelSpec",
    "corpus": "evenhand.data.CorpusSpec",
}


@dataclass(frozen=True)
class Option:
    key: str  # in full, as the command line takes it
    default: str | None  # as the command line takes it; None if it has none
    allowed: tuple[str, ...]  # empty unless they can be listed
    meaning: str
    nested: bool = False  # it only holds the options that follow it


def options_of(group: str, file: Path) -> list[Option]:
    """The options of a YAML file's class. There are none if it names no class, or if Hydra must compose it."""
    try:
        content = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} is not valid YAML: {error}\nCorrect the file.") from error
    whole = file in choices("method").values()  # its defaults list only chooses evaluators
    if not isinstance(content, dict) or ("defaults" in content and not whole):
        return []
    if group == "dataset":
        from evenhand.data.kinds import kind_of  # slow to import

        return list(_options(kind_of(content), content, group))
    if group in _SPECS:
        return list(_options(pkgutil.resolve_name(_SPECS[group]), content, group))
    found: list[Option] = []
    for name, entry in content.items() if group in ("method", "evaluator") else ():
        if isinstance(entry, dict) and "_target_" in entry:
            target, key = str(entry["_target_"]), f"{group}.{name}"
            found += _options(_imported(target, key), merged(defaults_for(group, target), entry), key)
    return found


def _imported(target: str, key: str) -> type:
    try:
        cls = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"Cannot import {key}._target_: {error}. Is it on PYTHONPATH?") from error
    if not (isinstance(cls, type) and is_dataclass(cls)):
        raise ConfigError(f"{key}._target_ must be a subclass of evenhand.component.Method or Evaluator.")
    return cls


def _options(cls: Any, values: dict[str, Any], prefix: str) -> Iterator[Option]:
    """Plain options come before nested ones, and a class's own before those that it inherits."""
    fields = _fields(cls)
    declared = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    for name in sorted(fields, key=lambda name: (is_dataclass(fields[name].annotation), declared.index(name))):
        key, hint, meaning = f"{prefix}.{name}", fields[name].annotation, _meaning(cls, name)
        value = values.get(name, _default(fields[name]))
        if _fields(hint):
            yield Option(key, None, (), meaning, nested=True)
            yield from _options(hint, value if isinstance(value, dict) else {}, key)
        else:
            yield Option(
                key,
                None if value is MISSING else _as_override(value),
                tuple(map(_as_override, _allowed(hint))),
                meaning,
            )


def _fields(cls: Any) -> dict[str, FieldInfo]:
    return getattr(cls, "__pydantic_fields__", {})


def _default(field: FieldInfo) -> Any:
    value: Any = MISSING if field.is_required() else field.get_default(call_default_factory=True)
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def _meaning(cls: type, name: str) -> str:
    """The docstring under the field, in the nearest class that has one."""
    fields = (_fields(base).get(name) for base in cls.__mro__)
    return next((" ".join(field.description.split()) for field in fields if field and field.description), "")


def _allowed(hint: Any) -> tuple[Any, ...]:
    """Every value of a type, or nothing if there are too many to list."""
    if get_origin(hint) in (Union, UnionType):
        parts = [_allowed(each) for each in get_args(hint)]
        return sum(parts, ()) if all(parts) else ()
    if get_origin(hint) is Literal:
        return get_args(hint)
    return (True, False) if hint is bool else (None,) if hint is NoneType else ()


def _as_override(value: Any) -> str:
    """A value as it is written in an override."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_as_override(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_as_override, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
