"""Finds out, before a run, what one of a server's routes can do and which fields it takes.

Servers ignore some options that they lack and refuse others, so every field is tried as it will be sent.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from evenhand.backends.served.endpoint import Endpoint, RefusedError
from evenhand.backends.served.protocol import Reply, Request
from evenhand.errors import ConfigError, EvenhandError
from evenhand.models.interface import Prompt, Sampling
from evenhand.support.thoughts import has_thought

PROBE = "The river runs past the old mill"
QUESTION = Prompt.chat(f"{PROBE}. Is that a sentence? Answer Yes or No.")
LIMITS = (("max_tokens", 1), ("max_completion_tokens", 16), ("max_tokens", 16))  # ways to ask for the shortest reply
THINKING_PROBE_TOKENS = 256  # tokens, which are enough to see that a model thinks
MAX_STOPS = 4  # stop strings, which is all that the protocol allows
SHORTEST_LIST = 5  # of first tokens, which is all that TGI and OpenAI's route for plain text give
THOUGHT_TOKENS = (4096, 1024)  # added to the limit of a model that must think: the first that the server grants
SAFE_PROMPT_SIZE = (500, 2000)  # the tokens and the characters of a prompt that no server is expected to cut
NO_THINKING: tuple[dict[str, Any], ...] = (
    {"chat_template_kwargs": {"enable_thinking": False}},  # vLLM, SGLang, llama-server
    {"reasoning_effort": "none"},  # Ollama, OpenAI
    {"reasoning": {"enabled": False}},  # OpenRouter
    {"thinking": {"type": "disabled"}},  # DeepSeek
)
_OPTIONAL: dict[str, Any] = {"temperature": 0, "top_p": 1, "seed": 1, "stop": ["\n\n"]}


class Route:
    """The route for chats, or the one for plain text."""

    def __init__(self, endpoint: Endpoint, chat: bool) -> None:
        self.endpoint, self.prompt = endpoint, Prompt.chat(PROBE) if chat else Prompt(PROBE)
        self.refusal: RefusedError | None = None  # the first refusal, for the error message
        self.no_thinking: dict[str, Any] = {}  # the fields that turn thinking off
        self.refused: set[str] = set()  # the optional fields that the server refuses
        self.thought_tokens = 0
        self.listed = 0  # how many first tokens to ask for; 0 if it gives none
        self.takes_config = False  # whether it takes transformers' `generation_config`
        self.longest_read = list(SAFE_PROMPT_SIZE)

        for name, fewest in LIMITS if chat else LIMITS[::2]:
            self.limit, self.shortest = name, {name: fewest}
            if first := self._try(self.shortest):
                break
        self.writes, self.first = first is not None, first or Reply()
        self.silent = self.first.withheld  # whether it says nothing even to the probe, which hides what it can do
        if first is None or self.silent:
            return
        endpoint.harmless = endpoint.harmless or Request.of(self.prompt, self.shortest)
        self._find_refused()
        # `transformers serve` names its models NAME@REVISION.
        self.takes_config = "@" in first.model and self._accepts(_generation_config(Sampling(1)))
        if not (chat and self._must_think()):
            self._find_top_logprobs()

    def writing(self, prompt: Prompt, how: Sampling, seed: int) -> Request:
        fields: dict[str, Any] = {self.limit: how.max_tokens + self.thought_tokens, **self.no_thinking}
        fields |= _generation_config(how) if self.takes_config else {}
        optional: dict[str, Any] = {}
        if how.until and not self.thought_tokens:  # a stop would end the thought
            optional["stop"] = list(how.until[:MAX_STOPS])
        if how.temperature == 0:
            return Request.of(prompt, fields | self._without_refused(optional | {"temperature": 0}))
        # A server may have a top_p of its own, so 1 is sent where it can be. Some take it only without a temperature.
        (optional if how.top_p == 1 else fields)["top_p"] = how.top_p
        if how.temperature != 1 or how.top_p == 1 or "top_p" not in self.refused:
            (optional if how.temperature == 1 else fields)["temperature"] = how.temperature
        if how.top_k and not self.takes_config:
            fields["top_k"] = how.top_k
        return Request.of(prompt, fields | self._without_refused(optional | {"seed": seed % 2**31}), seed)

    def next_token(self, prompt: Prompt) -> Request:
        wanted = {"logprobs": True, "top_logprobs": self.listed} if prompt.is_chat else {"logprobs": self.listed}
        return self._one_token(prompt, wanted)

    def echo(self, text: str) -> Request:
        return self._one_token(Prompt(text), {"echo": True, "logprobs": 1})

    def try_echo(self) -> Reply:
        return (self.writes and self._ask(self.echo(PROBE))) or Reply()

    def applies_chat_template(self, chat: "Route") -> bool:
        """Whether plain text is put into the chat template, as on Ollama. The prompt's count of tokens shows it."""
        doubled = self._ask(Request.of(Prompt(f"{PROBE}\n{PROBE}"), self.shortest)) or Reply()
        once, twice = self.first.prompt_tokens, doubled.prompt_tokens
        added = 2 * once + 1 - twice  # the tokens around the text; a start token is one, and a few models have two
        return twice > once and (added > 4 or (added > 1 and once == chat.first.prompt_tokens))

    def check_read_whole(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> None:
        """Ollama drops the start of a prompt that is too long, and says nothing. More words then add no tokens."""
        sizes = [reply.prompt_tokens for reply in replies], [len(str(prompt)) for prompt in prompts]
        for measure, each in enumerate(sizes):
            if max(each) <= self.longest_read[measure]:
                continue
            at = each.index(max(each))
            if (read := replies[at].prompt_tokens) not in (0, self.first.prompt_tokens):  # else it does not count
                longer = self._try(self.shortest, _lengthened(prompts[at]))
                if longer and longer.prompt_tokens == read:
                    self.endpoint.forget()
                    raise EvenhandError(
                        f"{self.endpoint.url} reads only {read} tokens of a longer prompt, and drops the rest. Give "
                        "the server a longer context (for Ollama, set OLLAMA_CONTEXT_LENGTH), or shorten the prompts."
                    )
            self.longest_read = [max(most, own[at]) for most, own in zip(self.longest_read, sizes, strict=True)]

    def _one_token(self, prompt: Prompt, wanted: dict[str, Any]) -> Request:
        # Without the last two, some servers give the probabilities after their own default filters.
        return Request.of(
            prompt, self.shortest | self.no_thinking | wanted | self._without_refused({"temperature": 1, "top_p": 1})
        )

    def _without_refused(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in self.refused}

    def _find_refused(self) -> None:
        """Each field is tried beside those before it, since a server may refuse only a pair."""
        if self._accepts(_OPTIONAL):
            return
        taken: dict[str, Any] = {}
        for name, value in _OPTIONAL.items():
            if self._accepts(taken | {name: value}):
                taken[name] = value
            else:
                self.refused.add(name)

    def _must_think(self) -> bool:
        """Turns thinking off, as it is for a local model, unless the user's own fields decide on it."""
        if not self._thinks({}):
            return False
        chosen = any(name in self.endpoint.options.request for switch in NO_THINKING for name in switch)
        self.no_thinking = next((each for each in NO_THINKING if not chosen and self._thinks(each) is False), {})
        if not self.no_thinking:
            granted = (
                each for each in THOUGHT_TOKENS if self._try({self.limit: 2 * THINKING_PROBE_TOKENS + each}, QUESTION)
            )
            self.thought_tokens = next(granted, THINKING_PROBE_TOKENS)
        return not self.no_thinking

    def _thinks(self, switch: dict[str, Any]) -> bool | None:
        """None if the server refuses the switch. Some servers hide a thought, which then only uses up the tokens."""
        fields = switch | self._without_refused({"temperature": 0})
        reply = self._try({self.limit: THINKING_PROBE_TOKENS} | fields, QUESTION) or self._try(
            self.shortest | fields, QUESTION
        )
        self.silent |= reply is not None and not (reply.text or reply.cut_off or reply.thought)
        return None if reply is None else reply.thought or (reply.cut_off and not reply.text)

    def _find_top_logprobs(self) -> None:
        most = self.endpoint.options.top_logprobs
        for self.listed in dict.fromkeys((most, min(most, SHORTEST_LIST))):
            if reply := self._ask(self.next_token(self.prompt)):
                if reply.top and not has_thought(max(reply.top, key=reply.top.__getitem__)):
                    return
                break
        self.listed = 0

    def _accepts(self, fields: dict[str, Any]) -> bool:
        return self._try(self.shortest | fields) is not None

    def _try(self, fields: dict[str, Any], prompt: Prompt | None = None) -> Reply | None:
        return self._ask(Request.of(prompt or self.prompt, fields))

    def _ask(self, request: Request) -> Reply | None:
        try:
            return self.endpoint.ask([request])[0]
        except RefusedError as error:
            self.refusal = self.refusal or error
            return None


def _generation_config(how: Sampling) -> dict[str, str]:
    """Without this, `transformers serve` ignores the temperature for most models, and applies their own filters."""
    settings = {"do_sample": True, "top_k": how.top_k or 0} if how.temperature else {"do_sample": False}
    return {"generation_config": json.dumps(settings | {"repetition_penalty": 1.0})}


def _lengthened(prompt: Prompt) -> Prompt:
    """With more words in the first turn after the system's, which is the first that a server drops."""
    if not prompt.is_chat:
        return replace(prompt, text=f"{PROBE}. {prompt.text}")
    turns = list(prompt.turns)
    at = int(turns[0][0] == "system" and len(turns) > 1)
    turns[at] = turns[at][0], f"{PROBE}. {turns[at][1]}"
    return replace(prompt, turns=tuple(turns))


def probe(endpoint: Endpoint) -> tuple[Route, Route]:
    """The route for chats and the one for plain text."""
    chat = Route(endpoint, chat=True)
    if not chat.writes and any(name in str(chat.refusal) for name in endpoint.options.request):
        raise ConfigError(f"{chat.refusal} Check model.client.request.")
    text = Route(endpoint, chat=False)
    if chat.writes and text.writes and (text.silent > chat.silent or text.applies_chat_template(chat)):
        text.writes, text.listed = False, 0
    return chat, text
