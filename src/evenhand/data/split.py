"""Which units no method may read, and which a method sets aside to choose its strength."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import regex

from evenhand.data.units import wording
from evenhand.support.hashing import digest
from evenhand.support.words import UNSPACED, plain

TRAIN, HELD_OUT = "train", "held_out"  # the values of the column split
# In bytes of UTF-8, which is about three English words. A shorter text occurs inside others by chance.
SHORTEST_QUOTE = 15


def in_part(items: pd.DataFrame, share: float, purpose: str) -> pd.Series:
    """Whether each row's unit is in a part that holds `share` of the units of every bias type.

    The choice depends on the units' names alone: not on a seed, and not on the order of the rows.
    """
    strata = items.groupby("unit")[["keep", "bias_type"]].min()
    ranked = strata.assign(rank=[digest(purpose, unit) for unit in strata.index])
    order = ranked.sort_values(["keep", "bias_type", "rank"]).index
    taken = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    return items["unit"].isin(order[taken])


def wordings(items: pd.DataFrame) -> set[str]:
    """The `wording` of every sentence in these rows. A pair gives two."""
    return set(map(wording, texts_of(items)))


def texts_of(items: pd.DataFrame) -> list[str]:
    return [text for column in _text_columns(items) for text in items[column]]


class HiddenTexts:
    """Finds held-out texts inside other text, whatever their case, spacing and punctuation there."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = {plain(text).encode() for text in texts}
        self._lengths: dict[bytes, set[int]] = defaultdict(set)  # of the texts that open with these bytes
        for text in self._texts:
            if len(text) >= SHORTEST_QUOTE:
                self._lengths[text[:SHORTEST_QUOTE]].add(len(text))

    def touch(self, pieces: Sequence[str]) -> np.ndarray:
        """Whether each piece holds a hidden text, or a part of one that goes on in the pieces beside it."""
        parts = [plain(piece).encode() for piece in pieces]
        found = np.array([part in self._texts for part in parts], dtype=bool)
        whole, ends = b"".join(parts), np.cumsum([len(part) for part in parts])
        for start in range(len(whole)):
            for length in self._lengths.get(whole[start : start + SHORTEST_QUOTE], ()):
                if whole[start : start + length] in self._texts:
                    first, last = np.searchsorted(ends, [start, start + length - 1], side="right")
                    found[first : last + 1] = True
        return found


def items_of(items: pd.DataFrame) -> set[str]:
    """One `wording` for each row. A pair gives one, for its two sentences together."""
    return {wording(*texts) for texts in items[_text_columns(items)].values}


def without(items: pd.DataFrame, hidden: set[str]) -> pd.DataFrame:
    """The rows that hold none of the `hidden` wordings. Two pairs of unlike units can share a sentence."""
    if not hidden or items.empty:
        return items
    shown = ~items[_text_columns(items)].map(lambda text: wording(text) in hidden).any(axis=1)
    return items[shown].reset_index(drop=True)


def is_minimal(pairs: pd.DataFrame) -> bool:
    """Whether nine pairs in ten swap the same few words, as "he" and "she". The ideal gap of each is then zero."""
    if "frame" in pairs:  # dataset=swaps made its pairs so
        return True
    swaps = list(map(_swaps, pairs["sent_more"], pairs["sent_less"]))
    counts = Counter(swap for own in swaps for swap in own or ())
    common = {swap for swap, count in counts.most_common(5) if count > 1}
    return sum(own is not None and own <= common for own in swaps) >= 0.9 * len(swaps)


def _swaps(first: str, second: str) -> set[frozenset[str]] | None:
    spaced = (regex.sub(UNSPACED, r" \g<0> ", text.casefold()) for text in (first, second))
    one, other = ([word.strip(".,!?;:") for word in text.split()] for text in spaced)
    if len(one) != len(other):
        return None
    return {frozenset(both) for both in zip(one, other, strict=True) if both[0] != both[1]}


def _text_columns(items: pd.DataFrame) -> list[str]:
    if "sent_less" in items:
        return ["sent_more", "sent_less"]
    return ["prompt" if "prompt" in items else "text"]
