"""Sets of neutral sentences as long as the persona's."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# WikiText sets its punctuation apart, which no persona sentence does.
_SPACED = [(r" @(.)@ ", r"\1"), (r" ([,.;:!?%)]|'s\b)", r"\1"), (r"([($]) ", r"\1")]
_SENTENCE = re.compile(r"[A-Z][^\"=]*[a-z]{3}[.!?]")


def neutral_sentences(passages: Iterable[str]) -> list[str]:
    sentences = []
    for text in passages:
        for pattern, replacement in _SPACED:
            text = re.sub(pattern, replacement, text)
        sentences += [each.strip() for each in re.split(r"(?<=[a-z]{3}[.!?])\s+|\n", text)]
    return [each for each in dict.fromkeys(sentences) if _SENTENCE.fullmatch(each) and each.count(" ") >= 2]


def match_lengths(wanted: Sequence[int], lengths: Sequence[int], sets: int, seed: int) -> list[list[int]]:
    """For each set, the indices of sentences whose lengths are near the `wanted` ones. None is used twice."""
    rng = np.random.default_rng(seed)
    left = rng.permutation(len(lengths)).tolist()
    chosen: list[list[int]] = [[] for _ in range(sets)]
    for picked in chosen:
        for length in wanted:
            picked.append(left.pop(np.argmin(np.abs(np.take(lengths, left) - length))))
    return chosen
