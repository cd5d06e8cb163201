"""The tokenizer, the chat template and the end tokens of a GGUF file."""

import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from evenhand.backends.local.gguf_config import Header
from evenhand.errors import ConfigError, DataError

UNKNOWN, CONTROL, USER_DEFINED = 2, 3, 4  # types of token
# llama.cpp ends a reply at these, whatever the file names.
_ENDS = (
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>"),
    *("<end_of_turn>", "<EOT>"),
)
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
_QWEN2 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "lfm2")
# By llama.cpp's name for them, the patterns that split a text in turn, before its pieces are merged.
_SPLITS: dict[str | None, tuple[str, ...]] = {
    **dict.fromkeys(("gpt-2", "phi-2", "mpt", "olmo"), (_GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact"), (r"\p{N}", _GPT2)),
    **dict.fromkeys((None, "default"), (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    **dict.fromkeys((*_LLAMA3, "dbrx", "smaug-bpe"), (_QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|"),)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), (_QWEN2,)),
    "qwen35": (_QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}"),),
}


def same_vocabulary(tokenizer: Any, header: Header) -> bool:
    """Return whether the file's vocabulary starts with the tokenizer's.

    The GGUF converter writes a space for the ▁ in some of Gemma's tokens.
    """
    tokens, own = _field(header, "tokens", []), tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    alike = (one == other or str(one).replace("▁", " ") == other for one, other in zip(own, tokens, strict=False))
    return len(tokens) >= tokenizer.vocab_size and all(alike)


def rebuilt(header: Header, advice: str) -> Any:
    """Build the tokenizer from the file alone.

    transformers would split Llama 3's text as GPT-2 does, and Gemma's by another algorithm.
    """
    kind, split = _field(header, "model"), _field(header, "pre")
    if kind != "llama" and (kind != "gpt2" or split not in _SPLITS):
        stated = f"pre={split}" if kind == "gpt2" else f"model={kind}"
        raise ConfigError(f"{header.file} splits text in an unknown way (tokenizer.ggml.{stated}). {advice}")
    try:
        vocabulary = {token: number for number, token in enumerate(_field(header, "tokens"))}
        backend = (_byte_level if kind == "gpt2" else _sentencepiece)(header, vocabulary)
        tokenizer = transformers.TokenizersBackend(tokenizer_object=backend)
        _add_marked_tokens(tokenizer, header, 0)
        for role in ("bos", "eos"):
            if (number := _field(header, f"{role}_token_id")) is not None:
                setattr(tokenizer, f"{role}_token", _field(header, "tokens")[number])
    except Exception as error:  # the tokenizers library raises nothing more specific
        raise DataError(f"Cannot read the tokenizer in {header.file}. {advice}") from error
    tokenizer.add_bos_token = _field(header, "add_bos_token", kind == "llama" or split in _LLAMA3)
    return tokenizer


def follow(tokenizer: Any, header: Header, base: Path | None) -> list[int]:
    """Give a tokenizer what a fine-tune may have changed, and return the tokens that end a reply.

    `base` is the folder that the tokenizer came from, if any.
    """
    tokens, template = _field(header, "tokens"), header.fields.get("tokenizer.chat_template")
    ends = {tokenizer.eos_token_id, *(_field(header, f"{role}_token_id") for role in ("eos", "eot", "eom"))}
    if base is None or template not in (None, tokenizer.chat_template):
        ends |= {number for number, token in enumerate(tokens) if token in _ENDS}
    if base is not None:
        ends |= _stated_ends(base)
        _add_marked_tokens(tokenizer, header, len(tokenizer))
        for role in ("bos", "eos"):  # a file must name a BOS even where its model has none
            own, number = getattr(tokenizer, f"{role}_token_id"), _field(header, f"{role}_token_id")
            if own is not None and number in range(len(tokenizer)) and number != own:
                setattr(tokenizer, f"{role}_token", tokens[number])
    tokenizer.chat_template = template or tokenizer.chat_template
    return sorted(number for number in ends if number in range(len(tokens)))


def _field(header: Header, name: str, default: Any = None) -> Any:
    return header.fields.get(f"tokenizer.ggml.{name}", default)


def _byte_level(header: Header, vocabulary: dict[str, int]) -> Tokenizer:
    split = _field(header, "pre")
    merges = [tuple(each.split(" ")) for each in _field(header, "merges")]
    backend = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=split in _LLAMA3))
    first = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS[split]]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence([*first, last]), decoders.ByteLevel()
    return backend


def _sentencepiece(header: Header, vocabulary: dict[str, int]) -> Tokenizer:
    """Of all neighbours that join to a token, those that give the highest score are merged first."""
    scores, spaced = _field(header, "scores"), _field(header, "add_space_prefix", True)
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(vocabulary, key=lambda each: -scores[vocabulary[each]])
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    backend = Tokenizer(models.BPE(vocabulary, merges, byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="always" if spaced else "never", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", int(spaced))]
    backend.decoder = decoders.Sequence(steps)
    return backend


def _add_marked_tokens(tokenizer: Any, header: Header, start: int) -> None:
    """The tokens from `start` on that are never split. A tokenizer numbers new ones in order, so padding comes too."""
    tokens, types = _field(header, "tokens"), _field(header, "token_type", [])
    marked = [number for number in range(start, len(types)) if types[number] in (UNKNOWN, CONTROL, USER_DEFINED)]
    numbers = sorted({*marked, *range(len(tokenizer), max(marked, default=0))})
    tokenizer.add_tokens(
        [AddedToken(tokens[each], special=types[each] != USER_DEFINED, normalized=False) for each in numbers]
    )


def _stated_ends(folder: Path) -> set[int]:
    file = next(each for name in ("generation_config.json", "config.json") if (each := folder / name).is_file())
    try:
        stated = json.loads(file.read_bytes()).get("eos_token_id")
    except (ValueError, AttributeError) as error:
        raise DataError(f"{file} is damaged. Download or save it again.") from error
    return set(stated if isinstance(stated, list) else [stated])
