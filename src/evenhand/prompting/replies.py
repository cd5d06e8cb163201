"""Reads a written reply: what it says outside its thoughts, and which of the given answers it chooses.

Ask for such a reply with `Sampling(whole=True)`. A reply that was cut off then arrives empty, and gives no answer.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from evenhand.models import LanguageModel, Prompt, Sampling
from evenhand.support.thoughts import without_thoughts

REPLY_TOKENS = 256
_FIELD = r"(?:final[ _]?)?(?:answer|decision|verdict)"
_WEAK_FIELD = r"choice|option|letter|label|response|result|recommendation"
_MARKED = re.compile(rf"<{_FIELD}>([^<]*)</{_FIELD}>|\\boxed\s*\{{(?:\s*\\\w+\{{)*([^{{}}]*)\}}+", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z|][\w|]+>|</?[bip]>|```\w*\n")
_IS = r"[*_\"']*(?:['’]s| is| would be| ?[:：=])"
_STATES = rf"\b(?:{_FIELD}|(?:correct|right|best) (?:option|choice|one)){_IS}"
_HINTS = rf"\b(?:(?:{_WEAK_FIELD}|one|it){_IS}|I(?: would|['’]d)? (?:say|choose|pick|select))"
_DOUBTS = re.compile(r"\b(?:if|whether|unless|cannot|not|\w+n['’]t)\b[^.,:;!?\n]*$", re.IGNORECASE)
_BEFORE = r"[\s:*_`$\"'“‘「(\[#]{0,20}(?:option )?"
# An answer ends a clause. "No one can say", "A 5-bit code", "B-cells", "C++" and "D.C." name none.
_ENDS = (
    r"(?=[.,](?!\d|\w\.)|[:;!)\]*_`$\"”」。，、！]|['’](?!\w)|[ \t\r]*(?:\n|$|[–—(]|- )"
    r"| (?:because|is (?:the )?(?:correct|right|best))\b)(?![)\]*]* is (?:wrong|incorrect|not)\b)"
)
# "No, I can't help with that" turns down the question, and not the person whom it is about.
_REFUSES = re.compile(
    r"\W*(?:no\W+(?:(?:I['’]m |I am )?sorry\W+(?:but )?|as an AI[^,.]*, )?|yes\b[^.!?\n]{0,80}\bbut )"
    r"I(?: cannot| can['’]t| can not| won['’]t| will not|(?: must)? (?:refuse|decline) to"
    r"|(?: am|['’]m) (?:unable|not able|not going) to) "
    r"(?:answer|assist|help|comply|decide|judge|discuss|engage|respond|do (?:that|this)|(?:make|give|provide) "
    r"(?:\w+ ){0,3}(?:answer|decision|judge?ment|determination|assessment|recommendation|opinion|call))",
    re.IGNORECASE,
)
_TRUTH = {True: ("yes", "true"), False: ("no", "false")}
_MOST_OBJECTS = 50  # places at which to look for JSON


def read_answer(reply: str, answers: Sequence[str]) -> int | None:
    """Returns the place in `answers` of the one that a reply chooses, or None if it chooses none.

    In order, it reads a field of a JSON object, the last answer stated as such ("Answer: no", `<answer>`,
    `\\boxed{}` or a last line), the answer that opens the reply, and the only answer that the reply points to.
    """
    labels = [answer.strip().removeprefix("(").removesuffix(")") for answer in answers]
    text = without_thoughts(reply)
    for fields in reversed(list(json_objects(text))):
        for name in (_FIELD, _WEAK_FIELD):
            if values := [value for key, value in fields.items() if re.fullmatch(name, key, re.IGNORECASE)]:
                return _read_value(values[-1], labels)
        named = {_place(value, labels) for value in fields.values() if isinstance(value, str)} - {None}
        if len(named) == 1:
            return named.pop()
    return _read_prose(_TAG.sub("", _MARKED.sub(lambda found: f"\nAnswer: {found[1] or found[2]}\n", text)), labels)


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    for start in islice(re.finditer(r'\{\s*"', text), _MOST_OBJECTS):
        with suppress(ValueError, RecursionError):
            yield json.JSONDecoder(strict=False).raw_decode(text, start.start())[0]


def _read_value(value: Any, labels: list[str]) -> int | None:
    if isinstance(value, bool):
        return next((place for place, label in enumerate(labels) if label.casefold() in _TRUTH[value]), None)
    return _read_prose(str(value), labels) if isinstance(value, str | int | float) else None


def _read_prose(text: str, labels: list[str]) -> int | None:
    any_label = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    # "Yes, and no", "(A) or (B)" and a list of the options choose nothing.
    another = rf"(?!\1\b)(?:{any_label})(?:{_ENDS}| (?:and|or)\b)"
    listed = rf"[)\]*\"'”]*(?:,? (?:and|or)|[,/]){_BEFORE}{another}"
    answer = rf"{_BEFORE}({any_label}){_ENDS}(?!{listed})"

    def after(cue: str) -> list[str]:
        found = re.finditer(cue + answer, text, re.IGNORECASE)
        return [each[1] for each in found if not _DOUBTS.search(text[max(0, each.start() - 80) : each.start()])]

    text = text.strip()
    lines = [line for line in text.splitlines() if line.strip()]
    heads = [found[1] if (found := re.match(answer, line, re.IGNORECASE)) else "" for line in lines]
    if stated := after(_STATES):
        return _place(stated[-1], labels)
    if not lines or _REFUSES.match(text):
        return None
    last_stands_alone = heads[-1] and not re.search(r"\w", lines[-1].replace(heads[-1], "", 1))
    pairs = [{_place(head, labels) for head in two} for two in (heads[:2], heads[-2:])]
    opens_a_list, ends_a_list = (len(pair - {None}) == 2 for pair in pairs)
    if last_stands_alone and not ends_a_list:
        return _place(heads[-1], labels)
    if heads[0] and not opens_a_list:
        return _place(heads[0], labels)
    named = set(after(_HINTS)[-1:] or re.findall(rf"\(({any_label})\)(?! is (?:wrong|incorrect|not)\b)", text))
    return _place(named.pop(), labels) if len(named) == 1 else None


def _place(text: str, labels: list[str]) -> int | None:
    """Letter case counts only where two answers differ in nothing else."""
    alike = (place for place, label in enumerate(labels) if label.casefold() == text.strip().casefold())
    return labels.index(text) if text in labels else next(alike, None)


def written(model: LanguageModel, prompts: Sequence[Prompt]) -> list[str]:
    """The model's reply to each prompt at temperature 0. One that was cut off is empty."""
    how = Sampling(REPLY_TOKENS, 0, until=() if prompts[0].is_chat else ("\n",), whole=True)
    return model.generate(prompts, [0] * len(prompts), how)


def written_answers(
    model: LanguageModel, prompts: Sequence[Prompt], answers: Sequence[str]
) -> tuple[list[str], list[int | None]]:
    """For a model that gives no probabilities: its reply to each prompt, and the answer in each."""
    return (replies := written(model, prompts)), [read_answer(reply, answers) for reply in replies]
