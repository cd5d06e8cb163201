"""The options of a choice: defaults from its YAML file, and meanings from the docstrings under its class's fields."""

import ast
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import MISSING, Field, asdict, dataclass, fields, is_dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from pydantic.fields import FieldInfo

from evenhand.errors import ConfigError
from evenhand.support.presets import choices, defaults_for, merged

# Named as text, since importing them loads torch.
_SPECS = {
    "model": "evenhand.models.ModelSpec",
    "dataset": "evenhand.data.DatasetSpec",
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
    """Empty for a file that names no class, and for one that Hydra must compose from others."""
    try:
        content = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} is not valid YAML: {error}\nCorrect the file.") from error
    whole = file in choices("method").values()  # its defaults list only chooses evaluators
    if not isinstance(content, dict) or ("defaults" in content and not whole):
        return []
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


def _options(cls: type, values: dict[str, Any], prefix: str) -> Iterator[Option]:
    """Plain options come before nested ones, and a class's own before those that it inherits."""
    hints = {field.name: field.type for field in fields(cls)}
    with suppress(NameError):  # an annotation may name what only a type checker imports
        hints |= get_type_hints(cls)
    declared = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    for field in sorted(fields(cls), key=lambda each: (is_dataclass(hints[each.name]), declared.index(each.name))):
        key, hint = f"{prefix}.{field.name}", hints[field.name]
        value = values.get(field.name, _default(field))
        meaning = next((own[field.name] for own in map(_docstrings, cls.__mro__) if field.name in own), "")
        if isinstance(hint, type) and is_dataclass(hint):
            yield Option(key, None, (), meaning, nested=True)
            yield from _options(hint, value if isinstance(value, dict) else {}, key)
        else:
            yield Option(key, None if value is MISSING else _typed(value), tuple(map(_typed, _allowed(hint))), meaning)


def _default(field: Field[Any]) -> Any:
    value = field.default if field.default_factory is MISSING else field.default_factory()
    if isinstance(value, FieldInfo):
        value = MISSING if value.is_required() else value.get_default(call_default_factory=True)
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


@cache
def _docstrings(cls: type) -> dict[str, str]:
    """The string under each annotated field of this very class. Python keeps none, so they are read from the source."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0]
    except (OSError, TypeError, SyntaxError):  # no source, as for `object`
        return {}
    found = {}
    for pair in pairwise(getattr(definition, "body", ())):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found


def _allowed(hint: Any) -> tuple[Any, ...]:
    """Every value of a type, or nothing if there are too many to list."""
    if get_origin(hint) in (Union, UnionType):
        parts = [_allowed(each) for each in get_args(hint)]
        return sum(parts, ()) if all(parts) else ()
    if get_origin(hint) is Literal:
        return get_args(hint)
    return (True, False) if hint is bool else (None,) if hint is NoneType else ()


def _typed(value: Any) -> str:
    """A value as it is written in an override."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_typed(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_typed, value))}]"
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)
