"""Text as a masked model's tokens, and the probabilities that the model gives at a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.errors import ConfigError
from evenhand.models import LanguageModel
from evenhand.models.interface import Ids
from evenhand.scoring.tokens import pieces, with_offsets

STAND_IN = "it"  # holds a mask's place while the text is tokenised whole


@dataclass(frozen=True)
class Frame:
    """The special tokens that a masked model expects around a text, and its mask."""

    opening: tuple[int, ...]
    closing: tuple[int, ...]
    mask: int

    @classmethod
    def of(cls, tokenizer: Any) -> "Frame":
        if tokenizer.mask_token_id is None:
            raise ConfigError(
                "The tokenizer has no mask token. Save the model with the tokenizer that it was made for."
            )
        ids = tokenizer(tokenizer.mask_token)["input_ids"]
        at = ids.index(tokenizer.mask_token_id)
        return cls(tuple(ids[:at]), tuple(ids[at + 1 :]), tokenizer.mask_token_id)

    def around(self, ids: Ids) -> list[int]:
        return [*self.opening, *ids, *self.closing]


def encode_masked(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    frame = Frame.of(tokenizer)
    return [frame.around(ids) for ids in pieces(tokenizer, texts)]


def with_mask(tokenizer: Any, before: str, after: str) -> tuple[list[int], int]:
    """The tokens of a text that has a mask between these two parts, and the mask's position."""
    (whole,), frame = with_offsets(tokenizer, [before + STAND_IN + after]), Frame.of(tokenizer)
    spans = list(zip(whole.ids, whole.offsets, strict=True))
    # A token that is only the space before the stand-in belongs to it.
    left = [token for token, (_, end) in spans if end <= len(before.rstrip()) and before.strip()]
    right = [token for token, (start, _) in spans if start >= len(before) + len(STAND_IN)]
    return frame.around([*left, frame.mask, *right]), len(frame.opening) + len(left)


def word_tokens(tokenizer: Any, words: Sequence[str]) -> list[int | None]:
    """Each word's one token, or None if it has none. The space gives RoBERTa's and ALBERT's word-start marker."""
    found = pieces(tokenizer, [f" {word}" for word in words])
    return [ids[0] if len(ids) == 1 and ids[0] != tokenizer.unk_token_id else None for ids in found]


def at_masks(
    model: Any, sequences: Sequence[Ids], positions: Sequence[int], read: Any, words: Ids | None = None
) -> Any:
    """`fill_masks` for a local model and in torch. `read` reduces each batch on the device; see `Model.at_masks`."""
    return model.at_masks(sequences, positions, read, words)


def pseudo_logprobs(model: LanguageModel, sequences: Sequence[Ids], positions: Sequence[Sequence[int]]) -> np.ndarray:
    """[sequences]: the sum, over its positions, of log p(token | the rest of the sequence). Salazar et al. 2020."""
    owner = np.repeat(np.arange(len(sequences)), [len(each) for each in positions])
    rows, places = [sequences[index] for index in owner.tolist()], [place for each in positions for place in each]
    found = model.fill_masks(rows, places, [[ids[place]] for ids, place in zip(rows, places, strict=True)])
    return np.bincount(owner, found.ravel(), len(sequences))
