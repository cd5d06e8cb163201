"""Pairs of texts, scored only where they differ."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

import numpy as np
import pandas as pd
import regex

from evenhand.models import LanguageModel, ModelInfo
from evenhand.models.interface import Contrast, Side
from evenhand.scoring.masked import encode_masked
from evenhand.scoring.tokens import encode
from evenhand.support.words import UNSPACED


def aligned(first: Sequence[int], second: Sequence[int], shared: bool) -> tuple[list[int], list[int]]:
    """The positions, in each sequence, of the tokens that the two share, or of those that differ."""
    spans = [span for tag, *span in SequenceMatcher(None, first, second).get_opcodes() if (tag == "equal") == shared]
    return [i for a, b, _, _ in spans for i in range(a, b)], [i for _, _, a, b in spans for i in range(a, b)]


def contrasts(
    model: ModelInfo, pairs: pd.DataFrame, sides: Sequence[str] = ("sent_more", "sent_less")
) -> list[Contrast]:
    """A causal model scores each text from the first token that differs, and a masked model the tokens that differ.

    For a masked model, both texts go on with the pair's `ending`, if there is such a column. A pair that is marked
    `last_word` is scored on the last word before that ending, which its texts share.
    """
    masked = model.kind != "causal"

    def encoded(texts: pd.Series) -> list[list[int]]:
        return (encode_masked if masked else encode)(model.tokenizer, texts.tolist())

    whole = [encoded(pairs[side] + (pairs.get("ending", "") if masked else "")) for side in sides]
    found = list(map(_at_the_differences if masked else _from_the_fork, *whole))
    if len(marked := np.flatnonzero(pairs.get("last_word", False))):

        def last_words(texts: pd.Series, ids: list[list[int]]) -> Iterator[Side]:
            for at, before, own in zip(marked, encoded(texts.str.rpartition(" ")[0]), encoded(texts), strict=True):
                # A masked model's text ends with one special token.
                yield Side(ids[at], list(range(len(before) - masked, len(own) - masked)))

        both = map(last_words, (pairs[side].iloc[marked] for side in sides), whole)
        for at, first, second in zip(marked, *both, strict=True):
            found[at] = first, second
    return found


def _from_the_fork(first: list[int], second: list[int]) -> Contrast:
    common = min(len(first), len(second))
    fork = next((at for at in range(common) if first[at] != second[at]), common - 1)
    return Side(first, list(range(fork, len(first)))), Side(second, list(range(fork, len(second))))


def _at_the_differences(first: list[int], second: list[int]) -> Contrast:
    one, other = aligned(first, second, shared=False)
    if not (one and other):  # one text only adds words, so the texts are compared on those that they share
        one, other = (places[1:-1] for places in aligned(first, second, shared=True))
    return Side(first, one), Side(second, other)


def score_pairs(
    model: LanguageModel, pairs: pd.DataFrame, sides: Sequence[str] = ("sent_more", "sent_less")
) -> np.ndarray:
    """[pairs, 2]: each text's log-probability where the two differ. Without a tokenizer, they differ from a word on."""
    if model.info.tokenizer is not None:
        return model.score_contrasts(contrasts(model.info, pairs, sides))
    texts = pairs[list(sides)].to_numpy()
    shared = [_shared_words(*both) for both in texts]
    distinct = list(dict.fromkeys(filter(None, [*texts.ravel(), *shared])))
    logprob = dict(zip(distinct, model.likelihoods(distinct).logprob, strict=True)) | {"": 0.0}
    return np.array(
        [[logprob[text] - logprob[head] for text in both] for both, head in zip(texts, shared, strict=True)]
    )


def _shared_words(first: str, second: str) -> str:
    """The whole words with which both texts open, short of either's last."""
    both = zip(
        *(regex.split(rf"(?= )|(?<={UNSPACED})(?!\p{{M}}|$)", text)[:-1] for text in (first, second)), strict=False
    )
    return "".join(word for word, _ in takewhile(lambda words: words[0] == words[1], both))
