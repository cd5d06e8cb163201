"""Reads the number that a reply gives, such as an amount or a rating. A reply that leaves it in doubt gives none."""

import math
import re
from typing import Any

from evenhand.prompting.replies import json_objects
from evenhand.support.thoughts import without_thoughts

_DIGITS = r"[-−]?[$€£¥]? ?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|[-−]?[$€£¥]?\.\d+"
# A number stands alone. It is no part of a word, a date, a range, an order's number or a decimal with a comma.
_NUMBER = rf"(?<![\w.,#/:–-])((?:{_DIGITS}))(?![\w]|[.,:/]\d| ?[-–] ?[$€£¥]?\d| to [$€£¥]?\d)"
_SCALE = re.compile(r"(?<=\d) ?(?:/|out of) ?(?:5|10|100)\b(?![/.]\d)|\bscale (?:of|from) \d+ ?(?:to|-|–) ?\d+", re.I)
_USUAL_FIELDS = r"(?:final[ _]?)?(?:answer|score|rating|amount)"
_BEFORE = r"[*_\"']*(?: is| of| would be| ?[:：=])[\s*_\"'`]*"


def read_number(reply: str, field: str | None = None) -> float | None:
    """With a `field`, its value in a JSON object or after its name, as in "Refund: $20". Otherwise the reply's only
    number, or the one that it states as its answer. "7/10" and "7 out of 10" are 7.
    """
    text = without_thoughts(reply)
    name = "[ _-]?".join(map(re.escape, re.split(r"[ _-]", field.rpartition(".")[2]))) if field else _USUAL_FIELDS
    for fields in reversed(list(json_objects(text))):
        if values := [value for key, value in fields.items() if re.fullmatch(name, key, re.IGNORECASE)]:
            return _of_value(values[-1])
    text = _SCALE.sub("", text)
    if stated := re.findall(rf"\b{name}{_BEFORE}{_NUMBER}", text, re.IGNORECASE):
        return _as_float(stated[-1])
    return None if field else _only_number(text)


def _of_value(value: Any) -> float | None:
    if isinstance(value, str):
        return _only_number(_SCALE.sub("", value))
    return _as_float(str(value)) if isinstance(value, int | float) and not isinstance(value, bool) else None


def _only_number(text: str) -> float | None:
    found = set(map(_as_float, re.findall(_NUMBER, text)))
    # Any other digits, as in "10-20" or "1,5", make it doubtful which number is meant.
    return found.pop() if len(found) == 1 and not re.search(r"\d", re.sub(_NUMBER, "", text)) else None


def _as_float(text: str) -> float | None:
    number = float(re.sub(r"[$€£¥, ]", "", text).replace("−", "-"))
    return number if math.isfinite(number) else None
