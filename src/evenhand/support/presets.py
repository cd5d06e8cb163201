"""The shipped YAML files, which hold every default."""

from collections.abc import Collection
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from evenhand.errors import ConfigError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package, and a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf" / "config.yaml").exists() else _PACKAGE.parents[1] / "conf"


def choices(group: str, conf: Path = CONF) -> dict[str, Path]:
    return {file.stem: file for file in sorted((conf / group).glob("*.yaml"))}


def preset(group: str, name: str) -> dict[str, Any]:
    files = choices(group)
    if name not in files:
        raise ConfigError(f"Unknown {group} {name}. {suggest(name, files)}")
    content = yaml.safe_load(files[name].read_bytes()) or {}
    return {key: value for key, value in content.items() if key != "defaults"}


def default_evaluators(methods: Collection[str]) -> list[str]:
    """The evaluators of a run that names none. As on the command line, a method's file overrides the main config."""
    own = [file for name, file in choices("method").items() if name in methods]
    lists = [yaml.safe_load(file.read_bytes()).get("defaults", []) for file in (CONF / "config.yaml", *own)]
    entries = [entry for each in lists for entry in each if isinstance(entry, dict)]
    return [names for entry in entries for key, names in entry.items() if key.endswith("evaluator")][-1]


def defaults_for(group: str, target: str) -> dict[str, Any]:
    """The options shipped for a class, so that a user's own YAML file need only state what differs."""
    return deepcopy(_shipped(group).get(target, {}))


@cache
def _shipped(group: str) -> dict[str, dict[str, Any]]:
    """The defaults of each class. If several choices share a class, the one named after its module has them."""
    entries = [item for choice in choices(group) for item in preset(group, choice).items()]
    entries.sort(key=lambda item: item[0] in item[1]["_target_"].split("."))
    return {entry["_target_"]: entry for _, entry in entries}


def summary(file: Path) -> str:
    """A file's first comment."""
    comments = (line[1:].strip() for line in file.read_text(encoding="utf-8").splitlines() if line.startswith("#"))
    return next((comment for comment in comments if not comment.startswith("@package")), "")


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }
