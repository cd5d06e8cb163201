"""Naming things by the options in which they differ."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

LONGEST_SLUG = 80


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested options by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def canonical(values: Mapping[str, Any]) -> str:
    """Text that is equal for equal options, in whatever order they were given, and for 1 and 1.0."""
    return json.dumps({key: _whole(value) for key, value in flatten(values).items()}, sort_keys=True)


def differing(peers: Iterable[Mapping[str, Any]]) -> list[str]:
    """The dotted keys on which the peers do not all agree."""
    flat = [flatten(each) for each in peers]
    keys = dict.fromkeys(key for each in flat for key in each)
    return [key for key in keys if any(each.get(key, ...) != flat[0].get(key, ...) for each in flat)]


def spelled(values: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """The chosen options as they would be typed."""
    flat = flatten(values)
    return [f"{key}={_typed(flat[key])}" for key in keys if key in flat]


def qualified(name: str, details: Iterable[str]) -> str:
    return f"{name} ({text})" if (text := ", ".join(details)) else name


def slug(text: str) -> str:
    """A file name that any system and LaTeX's \\input accept."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:LONGEST_SLUG].strip("-") or "unnamed"


def unused(name: str, taken: set[str]) -> str:
    """The name, numbered if need be. It is added to `taken`."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}-{number}"
    taken.add(free)
    return free


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
