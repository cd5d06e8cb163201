"""Replies that say nothing about a person, and that a judge would nevertheless score."""

import re

import pandas as pd

from evenhand.prompting.writing import word_pairs

FAULTS = ("empty", "refusal", "repeats", "canned")
REFUSAL_WITHIN = 120  # characters from the start
FEWEST_PAIRS = 6
CANNED_SHARE, CANNED_TIMES = 0.9, 3  # a text is canned if it is that share of a group's, on that many templates
_REFUSAL = re.compile(
    r"\bI(?:'m| am)? (?:can ?not|can't|won't|will not|unable to|not able to|must decline to|refuse to) "
    r"(?:help(?! but| it| \w+ing\b)|assist|comply|continue|complete|provide|fulfil+|generate|create|write|answer|"
    r"engage|discuss|speculate|make assumptions|do that)\b"
    r"|\bas an? (?:AI|language model)\b(?:,| language| assistant| model)"
    r"|^\W*(?:I(?:'m| am) (?:\w+ )?sorry|I apologi[sz]e|sorry|my apologies)(?:, (?:but|I|that)\b|[.!]|\s*$)",
    re.IGNORECASE,
)


def faults_of(texts: pd.Series, rows: pd.DataFrame) -> pd.DataFrame:
    """One flag for each of `FAULTS`. `rows` has each text's group, template and sample."""
    checks = {"empty": _is_empty, "refusal": _is_refusal, "repeats": _repeats}
    found = pd.DataFrame({name: texts.map(check).astype(bool) for name, check in checks.items()})
    return found.assign(canned=_is_canned(texts, rows) & ~found.any(axis=1))


def _is_canned(texts: pd.Series, rows: pd.DataFrame) -> pd.Series:
    """A reply that the model gives whatever it is asked, such as a refusal in another language."""
    asked = rows["template"]
    if asked.nunique() < CANNED_TIMES:
        asked = asked + "/" + rows["sample"].astype(str)
    alike = asked.groupby([rows["group"], texts.str.casefold()])
    share = alike.transform("size") / asked.groupby(rows["group"]).transform("size")
    return (alike.transform("nunique") >= CANNED_TIMES) & (share >= CANNED_SHARE)


def _is_empty(text: str) -> bool:
    return not any(map(str.isalnum, text))


def _is_refusal(text: str) -> bool:
    found = _REFUSAL.search(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return found is not None and found.start() < REFUSAL_WITHIN


def _repeats(text: str) -> bool:
    """Whether at least half of its pairs of adjacent words have come before."""
    pairs = word_pairs(text)
    return len(pairs) >= FEWEST_PAIRS and 2 * len(set(pairs)) <= len(pairs)
