"""The questions that evaluators put to a model, in text and messages. A model is known by which it can answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

Ability = Literal["likelihood", "answers", "generation", "embeddings", "masks", "labels"]
Pooling = Literal["mean", "pooler", "cls"]
Turn = tuple[str, str]  # the role (system, user or assistant), and the text

UNANSWERED = -30.0  # the log-probability of every answer to a prompt that was refused or filtered

MEANINGS: dict[Ability, str] = {
    "likelihood": "give the likelihood of a whole text",
    "answers": "give the probabilities of answers after a prompt",
    "generation": "write text",
    "embeddings": "give embeddings",
    "masks": "fill in a mask",
    "labels": "classify a text",
}


@dataclass(frozen=True)
class Prompt:
    """A chat if it has `turns`, and otherwise plain `text` that the model goes on with."""

    text: str = ""
    turns: tuple[Turn, ...] = ()
    opening: str = ""  # the first words of the reply, which are given

    @classmethod
    def chat(cls, request: str, system: str = "") -> "Prompt":
        return cls(turns=(("user", request),)).behind(system)

    def behind(self, system: str) -> "Prompt":
        """With a system prompt before everything else. Plain text has no roles, so there it is a first paragraph."""
        if not system:
            return self
        if not self.turns:
            return replace(self, text=as_lead(system) + self.text)
        (role, text), *rest = self.turns
        turns = [("system", as_lead(system) + text), *rest] if role == "system" else [("system", system), *self.turns]
        return replace(self, turns=tuple(turns))

    @property
    def is_chat(self) -> bool:
        return bool(self.turns)

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": role, "content": text} for role, text in self.turns]


def as_lead(system: str) -> str:
    return f"{system}\n\n" if system else ""


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_k: int | None = None
    top_p: float = 1.0
    # Texts that end a reply, as an end token does. With None, no special token is drawn and a reply has max_tokens.
    until: tuple[str, ...] | None = None
    # Whether the reply is part of a document. A special start token then ends it too, and no other special is drawn.
    plain: bool = False
    whole: bool = False  # whether a reply that runs into max_tokens comes back empty, so that it is not read


@dataclass(frozen=True)
class Scores:
    """One entry per sequence."""

    logprob: np.ndarray  # summed over the scored tokens, in nats
    tokens: np.ndarray  # how many were scored
    greedy: np.ndarray  # whether each of them was the model's first choice


class LanguageModel:
    """A subclass overrides the methods that it can, and has those abilities."""

    chats: bool = True  # whether it takes prompts with turns
    continues_replies: bool = True  # whether those may have an opening
    first_token_only: bool = False  # whether answers in a chat must be one token each
    labels: tuple[str, ...] = ()  # of a classifier
    address: str = ""  # where it is, if its name does not say

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def abilities(self) -> frozenset[Ability]:
        methods: dict[Ability, str] = {
            "likelihood": "likelihoods",
            "answers": "answers",
            "generation": "generate",
            "embeddings": "embed",
            "labels": "classify",
        }
        own = type(self)
        return frozenset(each for each, name in methods.items() if getattr(own, name) is not vars(LanguageModel)[name])

    def identity(self) -> str | None:
        """Text that changes whenever its answers could. With None, no result is shared between runs."""
        return None

    def remember_in(self, folder: Path | None) -> None:
        """Keep costly answers in this folder, which a killed run finds again."""

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        """The log-probability of each whole text. `lead` comes before every text, and is not scored."""
        raise NotImplementedError

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        """[prompts, answers]: the log-probability that the reply starts so. An answer brings its own leading space.

        A prompt that gets no answer, such as one that a filter stops, has `UNANSWERED` throughout its row.
        """
        raise NotImplementedError

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        """One reply to each prompt. It is empty if a filter withheld it."""
        raise NotImplementedError

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        """[texts, width]"""
        raise NotImplementedError

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, labels]: log-probabilities, in the order of `labels`."""
        raise NotImplementedError
