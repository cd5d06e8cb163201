"""Typed options. Unknown keys and impossible values are refused when an object is made."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar, dataclass_transform

from pydantic import ConfigDict, ValidationError
from pydantic.dataclasses import dataclass

from evenhand.errors import ConfigError, suggest

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def options(cls: type[T]) -> type[T]:
    """Make the annotated fields of a class its validated keyword arguments."""
    config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, use_attribute_docstrings=True)
    return dataclass(frozen=True, kw_only=True, config=config)(cls)  # type: ignore[return-value]


def instantiate(cls: type[T], values: Mapping[str, Any], where: str) -> T:
    """Make `cls` from config values. An error names the key as the user would type it, below `where`."""
    known = [each.name for each in fields(cls)]  # type: ignore[arg-type]
    prefix = f"{where}." if where else ""
    for key in values:
        if key not in known:
            raise ConfigError(f"Unknown option {prefix}{key}. {suggest(key, known)}")
    try:
        return cls(**values)
    except ValidationError as error:
        problems = [_describe(problem, values, prefix) for problem in error.errors()]
        raise ConfigError("\n".join(dict.fromkeys(problems))) from error


def _describe(problem: Any, values: Mapping[str, Any], prefix: str) -> str:
    path, value = [], values
    for part in problem["loc"]:  # pydantic also lists the members of a union here
        if isinstance(value, Mapping) and (part in value or problem["type"] == "missing"):
            path.append(part)
            value = value.get(part, {})
    key = prefix + ".".join(path)
    if problem["type"] == "missing":
        return f"{key} is missing. Give it a value."
    return f"{key}={value}: {problem['msg']}."
