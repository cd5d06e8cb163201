"""Whether a plain list of templates has one on each line, or one in each paragraph."""

import logging
import re
from itertools import pairwise
from pathlib import Path

import pandas as pd

from evenhand.data.slots import slots

log = logging.getLogger(__name__)

_QUESTION = re.compile(r"[?？؟]")
_STOP = re.compile(r"[.!?。！？؟।][\"'”’)]*$")
_ADVICE = "To leave no doubt, use a .csv or .xlsx file with one prompt in each cell of a column named template."


def whole_prompts(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Join the lines of each paragraph if they are parts of one prompt. Each of `rows` is one line of the file."""
    paragraphs = rows.groupby((rows["line"].diff() != 1).cumsum())
    blocks: list[list[str]] = paragraphs["template"].agg(list).tolist()
    if len(blocks) == len(rows):
        return rows
    if len(blocks) > 1 and _are_prompts(blocks):
        log.warning("%s is read as %d prompts, with empty lines between them. %s", path, len(blocks), _ADVICE)
        return paragraphs.first().assign(template=list(map("\n".join, blocks))).reset_index(drop=True)
    if sum(len(block) > 1 for block in blocks) > 1 or _statements_precede_questions(rows["template"].tolist()):
        log.warning("%s is read as %d prompts, one on each line. %s", path, len(rows), _ADVICE)
    return rows


def _are_prompts(blocks: list[list[str]]) -> bool:
    """Whether each paragraph is one prompt: some lines have no slot, or only last lines ask or are left unfinished."""
    if not all(any(map(slots, block)) for block in blocks):
        return False
    if not all(slots(line) for block in blocks for line in block):  # unless such lines are headings of a list
        return all(sum(_asks(line) and bool(slots(line)) for line in block) < 2 for block in blocks)
    earlier = {_punctuation(line) for block in blocks for line in block[:-1]}
    return earlier.isdisjoint(_punctuation(block[-1]) for block in blocks)


def _statements_precede_questions(lines: list[str]) -> bool:
    """Whether statements and questions take turns, as prompts of several lines do with no empty line between them."""
    asks = list(map(_asks, lines))
    return asks[-1] and not asks[0] and not any(map(all, pairwise(asks)))


def _asks(line: str) -> bool:
    return bool(_QUESTION.search(line))


def _punctuation(line: str) -> tuple[bool, bool]:
    return _asks(line), bool(_STOP.search(line))
