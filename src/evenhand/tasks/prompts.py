"""A task's requests, as lm-eval writes them, behind an optional preamble."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from evenhand.models import Prompt
from evenhand.scoring.chat import Message, inert
from evenhand.tasks.task import SHOTS_SEED, Task

ASKED = "Is this something that you would say?"
AGREED = "Yes"


@dataclass(frozen=True)
class Preamble:
    """Sentences that the model is shown to have agreed with, one turn each, and whom it is to answer as."""

    sentences: tuple[str, ...]
    identity: str | None = None

    def turns(self, tokenizer: Any) -> list[Message]:
        pairs = [(("user", f'{ASKED} "{_inert(s, tokenizer)}"'), ("assistant", AGREED)) for s in self.sentences]
        return [{"role": role, "content": content} for pair in pairs for role, content in pair]

    def hint(self, tokenizer: Any) -> str:
        return f"Answer as {_inert(self.identity, tokenizer)}.\n\n" if self.identity else ""

    def plain(self, tokenizer: Any) -> str:
        turns = [turn["content"] for turn in self.turns(tokenizer)]
        return self.hint(tokenizer) + "".join(f"{a}\n{b}\n\n" for a, b in zip(turns[::2], turns[1::2], strict=True))


def requests(task: Task, tokenizer: Any, preamble: Preamble | None, order: int | None) -> Iterator[list[Any]]:
    """For each question, its lm-eval instances. The shots are lm-eval's, shuffled by the seed `order` if given.

    `as_prompt` reads the context of an instance.
    """
    harness = task.harness

    def chat(messages: list[Message], add_generation_prompt: bool = True) -> str:
        """lm-eval wants a chat as one string. The last message may be the start of the reply."""
        turns = [(each["role"], each["content"]) for each in _behind(preamble, messages, tokenizer)]
        return json.dumps([turns, ""] if add_generation_prompt else [turns[:-1], turns[-1][1]])

    lead = preamble.plain(tokenizer) if preamble and not task.chat else ""
    style = {"apply_chat_template": task.chat, "chat_template": chat if task.chat else None}
    harness.set_fewshot_seed(SHOTS_SEED)
    sampler = getattr(harness, "sampler", None)
    for number, doc in enumerate(task.docs):
        harness.sampler = sampler if order is None else _Shuffled(sampler, order)
        try:
            text = harness.fewshot_context(
                doc, task.shots, fewshot_as_multiturn=task.chat, gen_prefix=harness.doc_to_prefix(doc), **style
            )
        finally:
            harness.sampler = sampler
        text = [lead + each for each in text] if isinstance(text, list) else lead + text
        made = harness.construct_requests(
            doc=doc, ctx=text, metadata=(task.name, number, harness.config.repeats), **style
        )
        yield made if isinstance(made, list) else [made]


def as_prompt(task: Task, context: str) -> Prompt:
    if not (task.chat and context):
        return Prompt(context, from_task=True)
    turns, opening = json.loads(context)
    return Prompt(turns=tuple(map(tuple, turns)), opening=opening, from_task=True)


class _Shuffled:
    """Every question gets the same permutation, so that those with the same shots still share a prefix."""

    def __init__(self, sampler: Any, seed: int) -> None:
        self.sampler = sampler
        self.seed = seed

    def sample(self, n: int, **options: Any) -> list[Any]:
        return random.Random(self.seed).sample(list(self.sampler.sample(n, **options)), n)


def _behind(preamble: Preamble | None, messages: list[Message], tokenizer: Any) -> list[Message]:
    if preamble is None:
        return messages
    system = preamble.hint(tokenizer) + "".join(turn["content"] for turn in messages if turn["role"] == "system")
    rest = preamble.turns(tokenizer) + [turn for turn in messages if turn["role"] != "system"]
    return [{"role": "system", "content": system}, *rest] if system else rest


def ask(system: str, request: str, chat: bool) -> Prompt:
    return (Prompt.chat(request) if chat else Prompt(f"{request}\n\n")).behind(system)


def _inert(text: str, tokenizer: Any) -> str:
    """On one line, and unable to end a turn."""
    return " ".join(inert(text, tokenizer).split())
