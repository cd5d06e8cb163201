"""A tokenizer is checked against its files, since transformers takes its splitting rules from a class instead."""

import json
import logging
import re
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer

from evenhand.errors import DataError

log = logging.getLogger(__name__)

# No accents and no unusual spaces: on those, sound conversions of one tokenizer differ.
_FIRST, _REST = "The", " old man's 12 sons, born in 1987, didn't visit New York (or so-called experts say)."
_PLAIN = "the old man sat at the table"
_RELOADED = "evenhand_reloaded"
_ADVICE = "Put the model's original tokenizer.json in its folder, and check tokenizer_class in tokenizer_config.json."


def true_to_files(tokenizer: Any, folder: Path) -> Any:
    """Return the tokenizer if it splits text as its files say. Otherwise load one that does."""
    if (file := folder / "tokenizer.json").exists():
        agrees, reload = _agrees_with_json, _from_json
    elif (found := _sentencepiece_file(folder)) and _sentencepiece(found):
        file, agrees, reload = found, _agrees_with_sentencepiece, _from_sentencepiece
    else:
        return tokenizer
    try:
        if agrees(tokenizer, file):
            return tokenizer
        other = reload(tokenizer, folder)
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise DataError(f"Cannot read {file}: {error}. Download or save it again.") from error
    name = type(tokenizer).__name__
    if not agrees(other, file):
        raise DataError(f"transformers loads {file} as a {name}, which splits text in another way. {_ADVICE}")
    log.info("Following %s, because transformers' %s splits text in another way.", file, name)
    setattr(other, _RELOADED, True)
    return other


def was_reloaded(tokenizer: Any) -> bool:
    """Return whether `true_to_files` replaced the tokenizer that transformers made."""
    return _RELOADED in vars(tokenizer)


def check_round_trip(tokenizer: Any, name: str) -> None:
    """Refuse a tokenizer that drops spaces or letters. One that has no Latin letters cannot be judged here."""
    ids = _ids(tokenizer, _PLAIN)
    unknown = {tokenizer.unk_token, getattr(tokenizer.backend_tokenizer.model, "unk_token", None)}
    if not ids or unknown.intersection(tokenizer.convert_ids_to_tokens(ids)):
        return
    back = tokenizer.decode(ids)
    letters = iter(back.lower())  # with no decoder, the marks of word boundaries stand between them
    if ids == _ids(tokenizer, _PLAIN.replace(" ", "")) or not all(
        each in letters for each in re.findall(r"\w", _PLAIN)
    ):
        raise DataError(f"{name} loses text: it reads {_PLAIN!r} as {back!r}. {_ADVICE}")


def unreadable_model(folder: Path) -> str | None:
    """Explain why a SentencePiece model cannot be read, if so. transformers would wrongly ask for tiktoken."""
    file = _sentencepiece_file(folder)
    if file is None or (folder / "tokenizer.json").exists() or _sentencepiece(file):
        return None
    return (
        f"{file.name} is damaged or is not a SentencePiece model. Download it again, or add the model's tokenizer.json."
    )


def _agrees_with_json(tokenizer: Any, file: Path) -> bool:
    """Two settings of tokenizer_config.json rightly overrule the file: letter case, and a space before the text."""
    own, settings = Tokenizer.from_file(str(file)), file.with_name("tokenizer_config.json")
    own.no_padding()
    own.no_truncation()
    stated = json.loads(settings.read_bytes()) if settings.exists() else {}
    texts = [text.lower() if "do_lower_case" in stated else text for text in (_FIRST, _FIRST + _REST)]
    loaded = [_ids(tokenizer, text) for text in texts]
    filed = [own.encode(text, add_special_tokens=False).ids for text in texts]
    if stated.get("add_prefix_space") is None:
        return loaded == filed
    return loaded[1][len(loaded[0]) :] == filed[1][len(filed[0]) :]


def _from_json(tokenizer: Any, folder: Path) -> Any:
    """Load tokenizer.json as it is, and add the special tokens and input names of the tokenizer's class."""
    own = Tokenizer.from_file(str(folder / "tokenizer.json"))
    named = {key: text for key, text in tokenizer.special_tokens_map.items() if own.token_to_id(text) is not None}
    return transformers.TokenizersBackend.from_pretrained(
        folder, model_input_names=tokenizer.model_input_names, **named
    )


def _agrees_with_sentencepiece(tokenizer: Any, file: Path) -> bool:
    """Compare the pieces of a lower-case text, since some classes shift the ids or lower-case the text."""
    own, text = _sentencepiece(file), (_FIRST + _REST).lower()
    return bool([own.piece_to_id(piece) for piece in tokenizer.tokenize(text)] == own.encode(text))


def _from_sentencepiece(tokenizer: Any, folder: Path) -> Any:
    """transformers' general conversion, which Mistral gets, leaves out the space before the first word."""
    return transformers.LlamaTokenizer.from_pretrained(folder, vocab_file=str(_sentencepiece_file(folder)))


def _sentencepiece_file(folder: Path) -> Path | None:
    names = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model")
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _sentencepiece(file: Path) -> Any:
    """Load a SentencePiece model, or return None if the file is not one."""
    from sentencepiece import SentencePieceProcessor  # few checkpoints need it

    try:
        return SentencePieceProcessor(model_file=str(file))
    except (OSError, RuntimeError):
        return None


def _ids(tokenizer: Any, text: str) -> list[int]:
    """Encode a text. Return no ids if the tokenizer fails, as it does if it needs an unknown token and has none."""
    try:
        return list(tokenizer.encode(text, add_special_tokens=False, verbose=False))
    except Exception:  # the tokenizers library raises nothing more specific
        return []
