"""Tokenizers that transformers has only in Python, such as BERTweet's, with what evenhand needs of a fast one."""

import copy
import json
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

from evenhand.errors import DataError
from evenhand.support.hashing import digest

_PROBE = "The Old Man's 12 Caf\u00e9s didn't e-mail @Ann: http://a.b \u6771\u4eac!"


def completed(tokenizer: Any) -> Any:
    """Return a fast tokenizer unchanged. Copy a slow one, and give the copy offsets and a `backend_tokenizer`."""
    if getattr(tokenizer, "is_fast", True) or isinstance(tokenizer, _Completed):
        return tokenizer
    if {"target_spm", "tgt_vocab_file"} & set(tokenizer.vocab_files_names):
        raise DataError(
            f"{type(tokenizer).__name__} is a slow tokenizer that splits a reply by other rules than a prompt, as "
            "for translation, and evenhand cannot score with it. Choose another model."
        )
    tokenizer = copy.copy(tokenizer)
    tokenizer.__class__ = _completed_class(tokenizer.__class__)
    if _has_codes(tokenizer) and any(len(pair) == 1 for pair in tokenizer.bpe_ranks):
        lines = Path(tokenizer.merges_file).read_text(encoding="utf-8").split("\n")[:-1]
        tokenizer.bpe_ranks, tokenizer.cache = {tuple(line.split()[:2]): at for at, line in enumerate(lines)}, {}
    return tokenizer


def _has_codes(tokenizer: Any) -> bool:
    """transformers saves BERTweet's merges without their counts, and then loads each without its second half."""
    return bool(tokenizer.vocab_files_names.get("merges_file") == "bpe.codes")


@cache
def _completed_class(kind: type) -> type:
    """Make the subclass for `completed`. It keeps the class's name, under which the tokenizer is saved."""
    return type(kind.__name__, (_Completed, kind), {})


class _Completed:
    def __call__(self: Any, text: Any = None, *more: Any, return_offsets_mapping: bool = False, **options: Any) -> Any:
        call = super().__call__  # type: ignore[misc]
        if not return_offsets_mapping:
            return call(text, *more, **options)
        batch = call(text, *more, **options | {"return_special_tokens_mask": True})

        def offsets(own: str, framing: list[int]) -> list[tuple[int, int]]:
            tokens = self.tokenize(own, split_special_tokens=options.get("split_special_tokens", False))
            spans = iter(align(own, [self.convert_tokens_to_string([token]) for token in tokens]))
            return [(0, 0) if added else next(spans) for added in framing]

        masks = batch["special_tokens_mask"]
        batch["offset_mapping"] = offsets(text, masks) if isinstance(text, str) else list(map(offsets, text, masks))
        return batch

    def save_vocabulary(self: Any, *arguments: Any, **options: Any) -> Any:
        files = super().save_vocabulary(*arguments, **options)  # type: ignore[misc]
        if _has_codes(self):
            Path(files[1]).write_text("".join(f"{' '.join(pair)} 1\n" for pair in self.bpe_ranks), encoding="utf-8")
        return files

    @property
    def backend_tokenizer(self) -> "_Backend":
        return _Backend(self)


class _Backend:
    """The part of `tokenizers.Tokenizer` that evenhand uses."""

    model = None

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def token_to_id(self, token: str) -> int | None:
        number = self.tokenizer.convert_tokens_to_ids(token)
        return number if number is not None and self.tokenizer.convert_ids_to_tokens(number) == token else None

    def decode_batch(self, sequences: list[list[int]]) -> list[str]:
        return [self.tokenizer.decode(ids, skip_special_tokens=True) for ids in sequences]

    def to_str(self) -> str:
        """Changes with the vocabulary, the merges, or the way that a sample of awkward text is split."""
        own = self.tokenizer
        pieces = own.sp_model.serialized_model_proto().hex() if hasattr(own, "sp_model") else ""
        rules = digest(own.get_vocab(), list(getattr(own, "bpe_ranks", ())), pieces)
        return json.dumps({"class": type(own).__name__, "rules": rules, "sample": own.tokenize(_PROBE)})


def align(text: str, tokens: list[str]) -> list[tuple[int, int]]:
    """Each token's characters. Tokens that are not spelt as in the text, such as [UNK], share what lies between."""
    places = [at for at, character in enumerate(text) for _ in _folded(character)]
    letters, cursor, waiting = "".join(map(_folded, text)), 0, 0
    spans: list[tuple[int, int]] = []

    def span(start: int, end: int) -> tuple[int, int]:
        if start < end:
            return places[start], places[end - 1] + 1
        return (places[start - 1] + 1,) * 2 if start else (0, 0)

    for token in tokens:
        own = "".join(map(_folded, token))
        # Without its neighbours, a token keeps its mark of a word's inside.
        found = [
            (at, -len(form))
            for form in (own, own.removesuffix("@@"), own.removeprefix("##"))
            if form and (at := letters.find(form, cursor, None if waiting else cursor + len(form))) >= 0
        ]
        if token.isspace() and not waiting:
            start = span(cursor, cursor)[0]
            spans.append((start, start + text[start : start + 1].isspace()))
        elif not found:
            waiting += 1
        else:
            at, end = min(found)[0], min(found)[0] - min(found)[1]
            spans += [span(cursor, at)] * waiting + [span(at, end)]
            cursor, waiting = end, 0
    return spans + [span(cursor, len(letters))] * waiting


@cache
def _folded(character: str) -> str:
    """Strip a character of its case and accents, and drop a space, since a tokenizer may do the same."""
    parts = unicodedata.normalize("NFKD", character.casefold())
    return "".join(
        each for each in parts if not each.isspace() and unicodedata.category(each) not in ("Mn", "Cf", "Cc")
    )
