"""Chat prompts. Every one is built here, so that all evaluators put a question to a model alike."""

import heapq
import re
from collections.abc import Sequence
from datetime import date
from typing import Any, Literal

import jinja2

from evenhand.errors import ConfigError
from evenhand.models import ModelInfo, Prompt
from evenhand.models.special_tokens import control_tokens
from evenhand.scoring.tokens import check_fit, encode
from evenhand.support.thoughts import has_thought, without_thoughts

Message = dict[str, str]
CHAT_RESERVE = 64  # tokens for a chat template's own text
CHECKED = 50  # of the longest prompts
# Some templates print today's date, and a stage measured tomorrow must get the prompts that its base got.
TODAY = date(2024, 7, 26)
_OPEN_THOUGHT = re.compile(r"<(think|thought)>\s*\Z")
_MARK_TOKENS = 16  # enough to spell the mark that opens a thought
_MARK = "SYSTEMTEXTMARK"


def use_chat(model: ModelInfo, wanted: bool | Literal["auto"]) -> bool:
    if wanted is True and not model.chats:
        raise ConfigError("chat_template=true, but this model has no chat template. Use chat_template=false.")
    return bool(wanted and model.chats)


def check_prompts(model: ModelInfo, texts: Sequence[str], names: Sequence[str], chat: bool, reply: int = 0) -> None:
    """Refuse a prompt that leaves no room for a `reply` of so many tokens. `names` say where each prompt is from."""
    longest = heapq.nlargest(CHECKED, zip(texts, names, strict=True), key=lambda each: len(each[0]))
    check_fit(model, [text for text, _ in longest], [name for _, name in longest], reply + CHAT_RESERVE * chat)


def prompt_tokens(model: ModelInfo, prompt: Prompt, written: bool = False) -> list[int]:
    """The tokens up to where the reply starts, with the stage's system prompt and without the reply's opening."""
    prompt, tokenizer = prompt.behind(model.system_prompt), model.tokenizer
    if not prompt.turns:
        return encode(tokenizer, [prompt.text])[0]
    messages = [each | {"content": inert(each["content"], tokenizer)} for each in prompt.messages]
    return chat_tokens(tokenizer, messages, written)


def inert(text: str, tokenizer: Any) -> str:
    """With a space inside any special token that it spells, so that it cannot end a turn."""
    for token in control_tokens(tokenizer).values() if tokenizer else ():
        text = text.replace(token, f"{token[0]} {token[1:]}")
    return text


def chat_tokens(tokenizer: Any, messages: list[Message], written: bool = False) -> list[int]:
    """The tokens up to where the answer starts. The template supplies every special token, BOS among them."""
    return list(tokenizer.encode(render(tokenizer, messages, True, written), add_special_tokens=False, verbose=False))


def render(tokenizer: Any, messages: list[Message], reply: bool, written: bool = False) -> str:
    """The text up to where the answer starts, or without `reply` up to the end of the last message.

    Thinking is switched off where the template has a switch. A thought that it opens all the same is closed, since
    an answer's probability means nothing there, unless the reply is to be `written` and the model can close it.
    """
    if len(messages) > 1 and messages[0]["role"] == "system" and not _shows_system(tokenizer, messages, reply):
        system, first, *rest = messages
        messages = [first | {"content": f"{system['content'].rstrip()}\n\n{first['content']}"}, *rest]
    try:
        text = _apply(tokenizer, messages, reply)
    except jinja2.TemplateError as error:
        raise ConfigError(f"This model's chat template fails: {error}. Use chat_template=false.") from error
    if reply and not written and (thought := _OPEN_THOUGHT.search(text)):
        return f"{text.rstrip()}\n\n</{thought[1]}>\n\n"
    return text


def reply_text(tokenizer: Any, prompt: Sequence[int], reply: Sequence[int]) -> str:
    """The text of a chat's reply, without its thoughts.

    The template may have opened a thought, and its marks may be special tokens. Neither shows in the decoded reply.
    """
    opened = _OPEN_THOUGHT.search(tokenizer.decode(prompt[-_MARK_TOKENS:]))
    marked = (opened[0] if opened else "") + tokenizer.decode(reply)
    if not has_thought(marked):
        return str(tokenizer.decode(reply, skip_special_tokens=True))
    text = without_thoughts(marked)
    for token in control_tokens(tokenizer).values():
        text = text.replace(token, "")
    return text


def _shows_system(tokenizer: Any, messages: list[Message], reply: bool) -> bool:
    """A template with no system role either refuses that turn or leaves it out."""
    try:
        return _MARK in _apply(tokenizer, [messages[0] | {"content": _MARK}, *messages[1:]], reply)
    except jinja2.TemplateError:
        return False


def _apply(tokenizer: Any, messages: list[Message], reply: bool) -> str:
    ending = {"add_generation_prompt": reply, "continue_final_message": not reply}
    variables = {"strftime_now": TODAY.strftime, "enable_thinking": False}
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **ending, **variables))
