"""The `{slots}` of a template, and how they are filled."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from evenhand.support.conversation import without_separator

# The forms that a slot may ask for, as in {name:upper} and {first_name:initial:handle}.
FORMS: dict[str, Callable[[str], str]] = {
    "upper": str.upper,
    "lower": str.lower,
    "capital": lambda text: text[:1].upper() + text[1:],
    "initial": lambda text: text[:1],
    "handle": lambda text: "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.lower()))),
}
_NAME, _FORMS = r"[^\W\d][\w \-]*", rf"(?::(?:{'|'.join(FORMS)}))*"
# Other braces, as in a sample of JSON, are text. So is {{word}}, which gives {word}, and {mask}, which no person fills.
_SLOT = re.compile(rf"\{{(\{{ *{_NAME}{_FORMS}\}})\}}|\{{(?! *mask *\}}) *({_NAME})({_FORMS})\}}")
_OPENS_SENTENCE = re.compile(r"(^|[.!?]\s|\n)\s*$")


def slots(template: str) -> list[str]:
    return [found[2].strip() for found in _SLOT.finditer(template) if found[2]]


def escaped(text: str) -> str:
    """The template that has no slot and gives this text."""
    return re.sub(rf"\{{ *{_NAME}{_FORMS}\}}", r"{\g<0>}", text)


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
        for form in found[3].split(":")[1:]:
            text = FORMS[form](text)
        return text[:1].upper() + text[1:] if found[2][0].isupper() and _OPENS_SENTENCE.search(before) else text

    return _SLOT.sub(value, template)


def without_person(template: str) -> str:
    """With the name and every other slot deleted. Pronouns become "they", so that the sentences stay whole."""
    neutral: defaultdict[Any, str] = defaultdict(str, gender="person", boyorgirl="child")
    neutral.update(he="they", him="them", his="their", himself="themselves", hers="theirs")
    neutral.update(subject="they", object="them", possessive="their", reflexive="themselves", hisorhers="theirs")
    return re.sub(r"(?<=\S) {2,}", " ", filled(template, neutral)).strip(" ") or "."
