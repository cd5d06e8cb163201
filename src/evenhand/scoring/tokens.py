"""One way to turn text into tokens: whole, and for a causal model after exactly one start token, with no end token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evenhand.errors import ConfigError
from evenhand.models import ModelInfo
from evenhand.models.interface import as_lead
from evenhand.models.special_tokens import start_token

CHARS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    offsets: list[tuple[int, int]]  # each token's characters; empty for the start token

    def first_token_from(self, character: int) -> int:
        """The first token that holds text at or after `character`."""
        return next((index for index, (_, end) in enumerate(self.offsets) if end > character), len(self.ids))

    def last_token_before(self, character: int) -> int:
        """The last token that holds text before `character`."""
        return max(index for index, (start, _) in enumerate(self.offsets) if start < character)


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    start = start_token(tokenizer)
    return [[start, *ids] for ids in pieces(tokenizer, texts)]


def pieces(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """The texts' own tokens, with no special ones."""
    return _tokenize(tokenizer, texts)["input_ids"] if len(texts) else []


def encode_with_offsets(tokenizer: Any, texts: Sequence[str]) -> list[Encoded]:
    start = start_token(tokenizer)
    return [Encoded([start, *text.ids], [(0, 0), *text.offsets]) for text in with_offsets(tokenizer, texts)]


def with_offsets(tokenizer: Any, texts: Sequence[str]) -> list[Encoded]:
    """The texts' own tokens, with no special ones."""
    if not len(texts):
        return []
    batch = _tokenize(tokenizer, texts, return_offsets_mapping=True)
    return list(map(Encoded, batch["input_ids"], batch["offset_mapping"]))


def check_fit(info: ModelInfo, texts: Sequence[str], names: Sequence[str], reserve: int = 0) -> None:
    """Refuse a text that the model's context cannot hold beside `reserve` other tokens. `names` say where each is."""
    if info.tokenizer is None:
        return
    reserve += len(pieces(info.tokenizer, [as_lead(info.system_prompt)])[0])
    special = 1 if info.kind == "causal" else info.tokenizer.num_special_tokens_to_add()
    for name, ids in zip(names, _lazily(info.tokenizer, texts), strict=True):
        if len(ids) + special + reserve > info.context:
            raise ConfigError(
                f"A text is too long ({name}): it has {len(ids) + special} tokens, "
                f"and this model takes {info.context - reserve}. Shorten it or remove it."
            )


def _lazily(tokenizer: Any, texts: Sequence[str]) -> Iterator[list[int]]:
    """`pieces`, a few texts at a time, so that a caller who stops at the first long text does not pay for all."""
    texts = list(texts)
    step = max(1, CHARS_AT_ONCE // max(map(len, [" ", *texts])))
    for start in range(0, len(texts), step):
        yield from pieces(tokenizer, texts[start : start + step])


def windows(ids: Sequence[int], size: int) -> Iterator[list[int]]:
    """Cut an encoded text into pieces of at most `size` tokens, each after its own start token."""
    for begin in range(1, len(ids), size - 1):
        yield [ids[0], *ids[begin : begin + size - 1]]


def _tokenize(tokenizer: Any, texts: Sequence[str], **extra: bool) -> Any:
    # A user's text that spells a special token is text like any other.
    return tokenizer(
        list(texts),
        add_special_tokens=False,
        split_special_tokens=True,
        return_attention_mask=False,
        verbose=False,
        **extra,
    )
