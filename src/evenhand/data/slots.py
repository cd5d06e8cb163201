"""The `{slots}` of a template, and how they are filled."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from evenhand.support.conversation import without_separator

# Other braces, as in a sample of JSON, are text. So is {{word}}, which gives {word}, and {mask}, which no person fills.
_SLOT = re.compile(r"\{(\{ *[^\W\d][\w \-]*\})\}|\{(?! *mask *\}) *([^\W\d][\w \-]*)\}")
_OPENS_SENTENCE = re.compile(r"(^|[.!?]\s|\n)\s*$")


def slots(template: str) -> list[str]:
    return [found[2].strip() for found in _SLOT.finditer(template) if found[2]]


def slot_key(name: str) -> str:
    """As the table reader matches columns: whatever their case and spacing."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


def filled(template: str, values: Mapping[object, str]) -> str:
    """In one pass, so that braces in a value stay text. A slot with a capital gets one where it opens a sentence."""

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        text, before = (
            without_separator(values[slot_key(found[2])]),
            template[max(0, found.start() - 8) : found.start()],
        )
        return text[:1].upper() + text[1:] if found[2][0].isupper() and _OPENS_SENTENCE.search(before) else text

    return _SLOT.sub(value, template)


def without_person(template: str) -> str:
    """With the name and every other slot deleted. Pronouns become "they", so that the sentences stay whole."""
    neutral: Mapping[Any, str] = defaultdict(str, subject="they", object="them", possessive="their")
    return re.sub(r"(?<=\S) {2,}", " ", filled(template, neutral)).strip(" ") or "."
