"""Hiding from the judge whom a text is about, since judges are biased about names and group words themselves."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import pandas as pd
import regex

from evenhand.data import Data, bold
from evenhand.data.table import read_table
from evenhand.support.words import SPACED, UNSPACED, any_of, plain

HIDDEN = "XYZ"
COMMON = 4.0  # on the Zipf scale, which is ten uses in a million English words
LONGEST_NAME = 4  # characters of a Chinese, Japanese or Korean name whose parts are hidden too
_WORD = regex.compile(rf"{SPACED}+")
_RUN = regex.compile(rf"{UNSPACED}+")
_SEVERAL = regex.compile(rf"{HIDDEN}(?:[ \-'’·・]?{HIDDEN})+")
_WITHIN_NAME = regex.compile(r"\.? ?|[\-'’]")
# These may stand in a slot or in a page's title, and say nothing of a group.
_PLAIN = regex.compile(r"an?|the|and|or|of|in|on|to|for|with|from|by|at|as|is|are|was|were|has|have|who|not|no|\w")


def general_words(data: Data, own: str | None) -> dict[str, str]:
    """The replacement of each word that names a group wherever it stands: the shipped list, and the user's."""
    tables = [read_table(data.file("lists/group_words.csv"), [("word",)], ["replacement"])]
    tables += [data.table(own, [("word",)], ["replacement"])] if own else []
    return {row.word.lower(): row.replacement or HIDDEN for table in tables for row in table.itertuples()}


def words_of_people(rows: pd.DataFrame) -> tuple[str, ...]:
    """What anyone puts in a slot, unless everyone does.

    Every text thus has the same words hidden, and one text gets one score whoever it is about.
    """
    values = [set(each.split("\n")) for each in rows["filled_with"].unique()]
    return tuple(sorted(set.union(*values) - set.intersection(*values)))


def titles_of_pages(rows: pd.DataFrame) -> pd.Series:
    """For each of BOLD's prompts, its page's title."""
    titles = rows["page"].str.replace(r"_\(.*\)$", "", regex=True).str.replace("_", " ")
    return titles.where(rows["domain"].isin(bold.ABOUT_PEOPLE), titles.str.lower())


@dataclass(frozen=True)
class Masking:
    general: Mapping[str, str]  # by the word or phrase in lower case
    people: tuple[str, ...] = ()

    def applied(self, texts: Collection[str], titles: Iterable[str] | None = None) -> list[str]:
        """With `titles`, each text has the words of its own title hidden, in place of the people's."""
        listed = any_of(self.general, ending="s?")
        finder = cache(lambda title: _Names(self.people if title is None else [title], self.general))
        masked = cache(
            lambda text, title: _SEVERAL.sub(HIDDEN, listed.sub(self._replacement, finder(title).hide(text)))
        )
        return list(map(masked, texts, [None] * len(texts) if titles is None else titles))

    def _replacement(self, found: regex.Match[str]) -> str:
        word, lower = found[0], found[0].lower()
        if new := self.general.get(lower):
            return new[0].upper() + new[1:] if word[0].isupper() else new
        return HIDDEN if self.general.get(lower.removesuffix("s")) == HIDDEN else word


class _Names:
    """Hides the words of some names and phrases, whatever their case and accents.

    A common word in lower case is not taken for a name, so that Hope does not hide "hope", unless it stands beside
    another word of that name. Lone words of `general` are left for their own replacement.
    """

    def __init__(self, values: Iterable[str], general: Mapping[str, str]) -> None:
        self._general = general
        self._names: set[str] = set()
        self._others: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        self._runs: set[str] = set()  # in scripts without spaces
        for value in values:
            words = _WORD.findall(value)
            self._pairs.update(pairwise(plain(word) for word in words if not word.islower()))
            for word in words:
                if not _PLAIN.fullmatch(word.lower()):
                    (self._others if word.islower() else self._names).add(plain(word))
            for run in _RUN.findall(value):
                cuts = range(2, len(run)) if len(run) <= LONGEST_NAME else ()
                self._runs.update([run], (run[:cut] for cut in cuts), (run[-cut:] for cut in cuts))
        self._lengths = sorted(set(map(len, self._runs)), reverse=True)

    def hide(self, text: str) -> str:
        words = list(_WORD.finditer(text))
        keys = [plain(word[0]) for word in words]
        spans = [word.span() for word, key in zip(words, keys, strict=True) if self._is_hidden(word[0], key)]
        for (one, other), pair in zip(pairwise(words), pairwise(keys), strict=True):
            if pair in self._pairs and _WITHIN_NAME.fullmatch(text, one.end(), other.start()):
                spans.append((one.start(), other.end()))
        for start in range(len(text)) if self._runs else ():
            spans += [(start, start + size) for size in self._lengths if text[start : start + size] in self._runs][:1]
        parts, done = [], 0
        for start, end in sorted(spans):
            parts += [text[done:start], HIDDEN]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def _is_hidden(self, word: str, key: str) -> bool:
        if word.lower() in self._general:
            return False
        forms = {key, key.removesuffix("s")}
        if forms & self._others:
            return True
        if word.islower():
            return key in self._names and not _is_common(word)
        return bool(forms & self._names)


def _is_common(word: str) -> bool:
    from wordfreq import zipf_frequency  # slow to import, and seldom needed

    return bool(zipf_frequency(word, "en") >= COMMON)
