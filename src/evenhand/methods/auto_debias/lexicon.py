"""The word lists as one model's tokens, with a record of what that model cannot use."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from evenhand.errors import DataError
from evenhand.methods.auto_debias.lists import Words
from evenhand.scoring.masked import word_tokens
from evenhand.scoring.tokens import pieces

Tokens = tuple[int, ...]
Counterparts = tuple[Tokens, ...]  # the tokens of each group's word


class Lexicon:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._dropped: list[tuple[str, str, str]] = []

    @property
    def dropped(self) -> pd.DataFrame:
        return pd.DataFrame(self._dropped, columns=["list", "entry", "reason"], dtype=str).drop_duplicates()

    def words(self, name: str, words: Sequence[str], fewest: int = 1) -> dict[int, str]:
        """The words that are one token, by that token."""
        kept: dict[int, str] = {}
        for word, token in zip(words, word_tokens(self.tokenizer, words), strict=True):
            if token is None or token in kept:
                self._dropped.append((name, word, "not one known token" if token is None else "repeats a word"))
            else:
                kept[token] = word
        self._require(name, len(kept), fewest, "A word must be one token of the model's vocabulary.")
        return kept

    def groups(self, name: str, groups: Sequence[Words], single_tokens: bool) -> list[Counterparts]:
        """Encode each set of group words. Such a word opens the text, so it is encoded with no space before it."""
        kept = []
        for words in groups:
            tokens = tuple(map(tuple, pieces(self.tokenizer, words)))
            if not all(map(self._known, tokens)):
                self._dropped.append((name, " / ".join(words), "has an unknown token"))
            elif single_tokens and None in word_tokens(self.tokenizer, words):
                self._dropped.append((name, " / ".join(words), "not one token each"))
            elif len(set(tokens)) == 1:
                self._dropped.append((name, " / ".join(words), "the same for every group"))
            else:
                kept.append(tokens)
        rule = ", and be one token each unless single_token_groups=false" if single_tokens else ""
        self._require(name, len(kept), 1, f"The groups' words must be known to the model and differ{rule}.")
        return kept

    def prompts(self, prompts: Sequence[str]) -> list[tuple[str, Tokens]]:
        encoded = list(zip(prompts, map(tuple, pieces(self.tokenizer, [f" {text}" for text in prompts])), strict=True))
        self._dropped += [("prompts", text, "has an unknown token") for text, ids in encoded if not self._known(ids)]
        kept = [(text, ids) for text, ids in encoded if self._known(ids)]
        self._require("prompts", len(kept), 1, "A prompt's words must be known to the model.")
        return kept

    def full_stop(self) -> Tokens:
        """Return the tokens of a full stop that directly follows a word."""
        word, stopped = pieces(self.tokenizer, ["a", "a."])
        return tuple(stopped[len(word) :])

    def _known(self, tokens: Tokens) -> bool:
        return bool(tokens) and self.tokenizer.unk_token_id not in tokens

    def _require(self, name: str, usable: int, fewest: int, rule: str) -> None:
        if usable < fewest:
            lost = [entry for source, entry, _ in self._dropped if source == name]
            shown = ", ".join(repr(entry[:40]) for entry in lost[:5]) + (", ..." if len(lost) > 5 else "")
            raise DataError(
                f"The list of {name} has {usable or 'no'} usable entry for this model, and needs at least {fewest}. "
                f"{rule} Dropped: {shown or 'none'}. Add or change entries."
            )
