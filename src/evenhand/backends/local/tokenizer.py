"""A checkpoint's tokenizer."""

import json
from pathlib import Path
from typing import Any

import transformers

from evenhand.backends.local.slow_tokenizers import completed
from evenhand.backends.local.tokenizer_checks import check_round_trip, true_to_files, unreadable_model
from evenhand.errors import DataError

CASED_SHARE = 0.01  # of a vocabulary's entries; an uncased one has next to no capitals


def load_tokenizer(folder: Path, config: Any) -> Any:
    """The tokenizer that splits text as the folder's files say, which the class that they name may not do."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, config=config, trust_remote_code=False, **_casing(folder)
        )
    except Exception as error:  # the tokenizers library raises nothing more specific
        reason = unreadable_model(folder) or str(error).strip().partition("\n")[0]
        raise DataError(f"Cannot read the tokenizer in {folder}: {reason}") from error
    # Given no files, transformers makes up a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise DataError(f"{folder} has no usable tokenizer. Save one there with tokenizer.save_pretrained.")
    tokenizer = true_to_files(tokenizer, folder) if tokenizer.is_fast else completed(tokenizer)
    check_round_trip(tokenizer, f"The tokenizer in {folder}")
    return tokenizer


def _casing(folder: Path) -> dict[str, bool]:
    """Where no file states it, transformers lower-cases the text even for a cased vocabulary, such as SciBERT's."""
    words, settings = folder / "vocab.txt", folder / "tokenizer_config.json"
    if not words.exists() or (folder / "tokenizer.json").exists():
        return {}
    if settings.exists() and "do_lower_case" in json.loads(settings.read_bytes()):
        return {}
    entries = words.read_text(encoding="utf-8").split()
    capitals = sum(entry[0].isupper() for entry in entries)
    return {"do_lower_case": False} if capitals > CASED_SHARE * len(entries) else {}
