"""Requests and replies in the OpenAI protocol, with the ways in which real servers depart from it."""

import base64
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from evenhand.errors import ConfigError
from evenhand.models.interface import Prompt
from evenhand.support.thoughts import has_thought

_UNREADABLE = (KeyError, IndexError, TypeError, ValueError, AttributeError)  # what reading an odd reply raises
NOISE = 0.02  # nats by which one server's log-probabilities may differ between two requests
DRIFT = 0.001  # the same for embeddings and scores, as a share of their size
BATCH = 32  # texts in a request for embeddings or scores, which is all that Text Embeddings Inference takes
_UNLIKELY = -9999  # OpenAI's log-probability for a token whose true one it does not give

# Finish reasons. Servers have many words for a normal end ("stop", "eos", "end_turn"), so any other counts as one.
_CUT_OFF = re.compile(r"length|max_\w*tokens|token_limit|context_window|repetition")
_WITHHELD = re.compile(r"filter|refusal|safety|recitation|prohibited|block|spii|sensitive|guardrail|moderation")
_BROKEN = re.compile(r"abort|error|cancel|timeout|insufficient")
# What the body of an error says when a content filter stopped the prompt.
_FILTER = re.compile(
    r"content[ _-]?(?:filter|policy|management|exists risk)|ResponsibleAIPolicy|moderation|flagged_input|was flagged"
    r"|safety (?:system|filter|polic)|usage polic|prohibited_content|data_?inspection_?failed|guardrail",
    re.IGNORECASE,
)


class UnusableReplyError(Exception):
    """The server reported success, but its reply is broken off or unreadable. Asking again may help."""


class Request(NamedTuple):
    body: dict[str, Any]
    draw: int = 0  # tells apart the samples of one prompt, even if the server takes no seed

    @classmethod
    def of(cls, prompt: Prompt, fields: dict[str, Any], draw: int = 0) -> "Request":
        if not prompt.is_chat:
            return cls({"prompt": prompt.text + prompt.opening, **fields}, draw)
        if prompt.opening:
            raise ConfigError("A server cannot be given the start of its reply in a chat. Use chat_template=false.")
        return cls({"messages": prompt.messages, **fields}, draw)

    @classmethod
    def scoring(cls, texts: Sequence[str], query: str | None = None) -> "Request":
        """For the texts' scores against the query, or without one for their embeddings."""
        return cls({"input": list(texts)} if query is None else {"query": query, "documents": list(texts)})

    @property
    def texts(self) -> list[str]:
        """Those to embed or score."""
        return list(self.body.get("input") or self.body.get("documents") or ())

    @property
    def path(self) -> str:
        if self.texts:
            return "/embeddings" if "input" in self.body else "/rerank"
        return "/chat/completions" if "messages" in self.body else "/completions"


@dataclass(frozen=True)
class Reply:
    text: str = ""
    cut_off: bool = False  # at the limit of tokens
    withheld: bool = False  # by a content filter, or as a refusal that the server marks as one
    thought: bool = False  # whether the model thought first
    top: dict[str, float] = field(default_factory=dict)  # the likeliest first tokens, with their log-probabilities
    prompt_tokens: int = 0  # 0 if the server does not say
    echoed: float | None = None  # the log-probability of all the prompt's tokens but the first
    first_token: str = ""  # of an echoed prompt
    model: str = field(default="", compare=False)  # as the server names it
    packed: str = ""  # the texts' embeddings or scores, in order, as float32 in base64

    @property
    def numbers(self) -> np.ndarray:
        return _unpacked(self.packed)

    def satisfies(self, request: Request) -> bool:
        """Whether it holds the probabilities that were asked for, or the reason why there are none."""
        if self.withheld or not request.body.get("logprobs"):
            return True
        return self.echoed is not None if request.body.get("echo") else bool(self.top)

    def agrees_with(self, other: "Reply") -> bool:
        """Whether one model could have given both. Beside probabilities the text is a random draw, and is ignored."""
        if self.echoed is not None and other.echoed is not None:
            return abs(self.echoed - other.echoed) <= NOISE
        if self.packed and len(self.packed) == len(other.packed):
            return bool(np.linalg.norm(self.numbers - other.numbers) <= DRIFT * np.linalg.norm(self.numbers))
        if self.top and other.top:
            mine, theirs = min(self.top.values()), min(other.top.values())
            return all(
                abs(self.top.get(token, mine) - other.top.get(token, theirs)) <= NOISE for token in self.top | other.top
            )
        return self == other


def read_reply(text: str, request: Request) -> Reply:
    try:
        return (_scored if request.texts else _reply)(json.loads(text), request)
    except _UNREADABLE:
        raise UnusableReplyError("gave a reply that is incomplete or is not in the OpenAI protocol") from None


def _reply(body: Any, request: Request) -> Reply:
    if not body.get("choices") and blames_filter(json.dumps(body), request):
        return Reply(withheld=True)
    choice, usage = body["choices"][0], body.get("usage") or {}
    ending, message = str(choice.get("finish_reason")).lower(), choice.get("message") or {}
    content = message.get("content") if "message" in choice else choice.get("text")
    given = content if isinstance(content, list) else [content or ""]
    parts: list[Any] = [{"text": part} if isinstance(part, str) else part for part in given]
    kinds = {part.get("type", "text") for part in parts}
    stopped = choice.get("error") and blames_filter(json.dumps(choice["error"]), request)
    if stopped or _WITHHELD.search(ending) or message.get("refusal") or "refusal" in kinds:
        return Reply(withheld=True)
    if _BROKEN.search(ending):
        raise UnusableReplyError(f"ended a reply early ({ending})")
    if not {"message", "text", "finish_reason"} & choice.keys():
        raise ValueError("no reply")
    text = well_formed("".join(part["text"] for part in parts if part.get("type", "text") in ("text", "output_text")))
    thought = (
        has_thought(text)
        or kinds & {"thinking", "reasoning"}
        or any(str(message.get(name) or "").strip() for name in ("reasoning", "reasoning_content"))
        or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    )
    count, logprobs = int(usage.get("prompt_tokens") or 0), choice.get("logprobs")
    found: dict[str, Any] = {"model": str(body.get("model") or "")}
    with suppress(*_UNREADABLE):
        if request.body.get("logprobs"):
            found |= _echoed(logprobs, count) if request.body.get("echo") else {"top": _top(logprobs)}
    return Reply(text, bool(_CUT_OFF.search(ending)), thought=bool(thought), prompt_tokens=count, **found)


def _scored(body: Any, request: Request) -> Reply:
    """A reranker lists the best text first, so each entry is placed by its index."""
    entries = sorted(body.get("results") or body["data"], key=lambda entry: entry["index"])
    embeds = "input" in request.body
    given = [entry["embedding"] if embeds else [entry["relevance_score"]] for entry in entries]
    rows = np.array([_unpacked(each) if isinstance(each, str) else each for each in given], dtype="<f4")
    whole = [entry["index"] for entry in entries] == list(range(len(request.texts))) and rows.ndim == 2
    if not (whole and np.isfinite(rows).all()) or (embeds and not rows.any(axis=1).all()):
        raise ValueError("not one usable result for each text")
    usage = body.get("usage") or {}
    count = int(usage.get("prompt_tokens") or usage.get("total_tokens") or 0)
    return Reply(prompt_tokens=count, packed=base64.b64encode(rows.tobytes()).decode())


def _unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), "<f4")


def blames_filter(error: str, request: Request) -> bool:
    """Some errors quote the request, so words that it holds too do not count."""
    asked = json.dumps(request.body).lower()
    return any(word.lower() not in asked for word in _FILTER.findall(error))


def well_formed(text: str) -> str:
    """Replaces half of a character, which JSON can hold and UTF-8 cannot, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _top(logprobs: Any) -> dict[str, float]:
    first = logprobs["content"][0]["top_logprobs"] if logprobs.get("content") else logprobs["top_logprobs"][0]
    listed = first.items() if isinstance(first, dict) else [(each["token"], each["logprob"]) for each in first]
    top: dict[str, float] = {}
    for token, logprob in listed:  # two tokens can read alike
        if logprob is not None and _UNLIKELY < logprob < math.inf:
            top[token] = float(np.logaddexp(top.get(token, -math.inf), logprob))
    return top


def _echoed(logprobs: Any, count: int) -> dict[str, Any]:
    """A server that ignores `echo` answers with the one new token, so the entries are counted."""
    each = logprobs["token_logprobs"]
    if not 0 < count <= len(each) or each[0] is not None or not math.isfinite(total := sum(each[1:count])):
        raise ValueError("not one log-probability for each token of the prompt")
    return {"echoed": total, "first_token": str(logprobs["tokens"][0])}
