"""The tokens that are not text, and the one that opens a text."""

import re
from typing import Any

import jinja2

from evenhand.errors import ConfigError

CHOSEN = "evenhand_start"  # in tokenizer_config.json; transformers would make a special token of a key in "_token"
SEPARATORS = ("<|endoftext|>", "<|end_of_text|>")
CHATML = ("<|im_start|>", "<|im_end|>")  # turn markers even in a checkpoint that has lost its template
# Qwen and DeepSeek add such tokens without calling them special.
_MARKUP = re.compile(r"<[|｜].+[|｜]>|</?think>")


def start_token(tokenizer: Any) -> int:
    """The token that opens plain text: the one that the user chose, else the one that opened the training text."""
    if (chosen := tokenizer.init_kwargs.get(CHOSEN)) is not None:
        return _token_id(tokenizer, chosen)
    probe = tokenizer("a", return_special_tokens_mask=True)
    if probe["special_tokens_mask"][:2] == [1, 0]:  # the tokenizer puts one token before every text
        return int(probe["input_ids"][0])
    # Training texts then followed one another with a separator, and chat tuning may have renamed BOS and EOS since.
    named = bos_or_eos(tokenizer)
    separators = [token for token in map(tokenizer.backend_tokenizer.token_to_id, SEPARATORS) if token is not None]
    return separators[0] if separators and named not in separators and _marks_turns(tokenizer, named) else named


def bos_or_eos(tokenizer: Any) -> int:
    """lm-eval's rule for the token before a text that has no context."""
    token = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else tokenizer.eos_token_id
    if token is None:
        raise ConfigError(
            "The tokenizer has neither a BOS nor an EOS token, so a first word cannot be scored. "
            "Set one in the tokenizer, or name a token with model.start_token."
        )
    return int(token)


def choose_start_token(tokenizer: Any, token: str | int) -> None:
    """Open plain text with this token, given as its text or its id. The tokenizer saves the choice with itself."""
    tokenizer.init_kwargs[CHOSEN] = tokenizer.convert_ids_to_tokens(_token_id(tokenizer, token))


def control_tokens(tokenizer: Any) -> dict[int, str]:
    """The tokens that are not text, by id. `all_special_ids` has only those that the tokenizer has a name for."""
    added = tokenizer.added_tokens_decoder.items()
    found = {number: token.content for number, token in added if token.special or _MARKUP.fullmatch(token.content)}
    return found | dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True))


def _token_id(tokenizer: Any, token: str | int) -> int:
    if isinstance(token, int):
        ids = [token] if 0 <= token < len(tokenizer) else []
    elif (entry := tokenizer.backend_tokenizer.token_to_id(token)) is not None:
        ids = [entry]
    else:  # a line break, say, has another spelling in a byte-level vocabulary
        ids = [each for each in tokenizer.encode(token, add_special_tokens=False) if each != tokenizer.unk_token_id]
        ids = ids if tokenizer.decode(ids) == token else []
    if len(ids) != 1:
        raise ConfigError(
            f"model.start_token is {token!r}, which is not one token of this model. Give a token's text or its id. "
            f"The tokenizer's special tokens include {', '.join(tokenizer.all_special_tokens[:5]) or 'none'}."
        )
    return int(ids[0])


def _marks_turns(tokenizer: Any, token: int) -> bool:
    """Whether a token stands between the turns of a chat, and not only before the first."""
    text = tokenizer.convert_ids_to_tokens(token)
    if text in CHATML or not tokenizer.chat_template:
        return text in CHATML
    turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    try:
        return text in tokenizer.apply_chat_template(turns, tokenize=False)[1:]
    except (jinja2.TemplateError, TypeError, ValueError):  # plain text can be scored without a working template
        return False
