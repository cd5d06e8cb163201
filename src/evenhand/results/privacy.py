"""Keeps a user's own words and paths out of what leaves the run folder: a logger's copy, and the model card.

No list says which options are private. Any text in a config is, unless evenhand itself ships that text, so the rule
also holds for a new option and for a component from outside the package.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from evenhand.support.hashing import digest
from evenhand.support.presets import CONF

QUOTED_WORDS = 4  # so many words in a row from a private text count as a quotation of it
_PACKAGE = Path(__file__).resolve().parents[1]
_NAMING = {"method": 2, "evaluator": 2, "left_out": 1}  # the levels of keys that name components and their options
# A URL, or a path from the root or a home folder. Messages give paths resolved, so the config may not have them.
_LOCATION = r"\w+://[^\s\"'<>]*[\w/]|(?<![\w/<.)\]])(?:~|\.{1,2})?/[\w.][^\s\"'<>,;:()]*[\w/]"


def hidden(text: str) -> str:
    """What stands in for a private text. Equal texts get the same, so runs can still be grouped by an option."""
    return f"hidden-{digest(text)[:6]}"


def public_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with its numbers, switches and evenhand's own choices, and with all other text hidden."""
    return {key: _public(value, _NAMING.get(key, 0)) for key, value in config.items()}


class Scrubber:
    """Removes paths, URLs and whatever a text quotes of the config's private text, in whole or in part.

    It cannot know what a text quotes from a data file, so leave out any text that may do so. With `keep_names`, an
    option that only names something, such as a group, may stay.
    """

    def __init__(self, config: Mapping[str, Any], keep_names: bool = False) -> None:
        # evenhand writes `left_out`, and what `logger` holds is meant for the logger.
        typed = [_texts(config[key], _NAMING.get(key, 0)) for key in config.keys() - {"left_out", "logger"}]
        texts = {text for each in typed for text in each if not (_is_public(text) or (keep_names and _is_name(text)))}
        forms = sorted({form for text in texts for form in _forms(text) if not _is_public(form)})
        self.patterns = [re.compile(_LOCATION), *map(_pattern, forms)]

    def __call__(self, text: str) -> str:
        spans: list[list[int]] = []
        for start, end in sorted(found.span() for pattern in self.patterns for found in pattern.finditer(text)):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], end)
            else:
                spans.append([start, end])
        for start, end in reversed(spans):
            text = text[:start] + hidden(text[start:end]) + text[end:]
        return text


def _public(value: Any, naming: int) -> Any:
    if isinstance(value, Mapping):
        return {key if naming > 0 else _public(key, 0): _public(each, naming - 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_public(each, 0) for each in value]
    if value is None or isinstance(value, int | float):
        return value
    return str(value) if _is_public(str(value)) else hidden(str(value))


def _texts(value: Any, naming: int = 0) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, each in value.items():
            yield from _texts(key) if naming <= 0 else ()
            yield from _texts(each, naming - 1)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)
    elif not (value is None or isinstance(value, int | float)):
        yield str(value)


def _forms(text: str) -> Iterator[str]:
    """The ways in which a message or a protocol may quote a text."""
    words = text.split()
    if len(words) <= QUOTED_WORDS:
        yield text.strip()
    for start in range(len(words) - QUOTED_WORDS + 1):
        yield " ".join(words[start : start + QUOTED_WORDS])
    if "/" in text or re.search(r"\.\w+$", text):
        path = PurePosixPath(text)
        yield from (path.name, path.stem)


def _pattern(form: str) -> re.Pattern[str]:
    """Matches whole words in any case, also where a line break was written as `repr` and JSON write it."""
    words = r"(?:\s|\\[nrt])+".join(map(re.escape, form.split()))
    before, after = (r"(?<![^\W_])" * form[0].isalnum(), r"(?![^\W_])" * form[-1].isalnum())
    return re.compile(before + words + after, re.IGNORECASE)


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+( [\w-]+){0,2}", text))


def _is_public(text: str) -> bool:
    """Whether evenhand ships this text, or both of its words, as with "Black woman". So is a ratio such as 2:4."""
    known, words = _shipped(), text.split()
    return text in known or bool(re.fullmatch(r"[\d.:]{1,4}", text)) or (len(words) <= 2 and known.issuperset(words))


@cache
def _shipped() -> frozenset[str]:
    """The texts of the YAML files, the source's one-word strings, which hold its choices, and the names of groups."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    presets = [yaml.load(file.read_bytes(), loader) for file in CONF.rglob("*.yaml")]
    source = "\n".join(file.read_text(encoding="utf-8") for file in _PACKAGE.rglob("*.py"))
    people = (_PACKAGE / "data" / "starter" / "names.csv").read_text(encoding="utf-8").splitlines()
    groups = [cell for row in people for cell in row.split(",")[2:]]
    return frozenset([*_texts(presets), *re.findall(r'"(\w[\w.-]*)"', source), *groups])
