"""The questions that evaluators put to a model, in text and messages. A model is known by which it can answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from evenhand.models.info import Ability, ModelInfo
from evenhand.support.conversation import transcript, turns_of

Pooling = Literal["mean", "pooler", "cls"]
Ids = Sequence[int]

UNANSWERED = -30.0  # the log-probability of every answer to a prompt that was refused or filtered


@dataclass(frozen=True)
class Prompt:
    """A chat if it has `turns`, and otherwise plain `text` that the model goes on with."""

    text: str = ""
    turns: tuple[tuple[str, str], ...] = ()  # each has a role (system, user or assistant) and a text
    opening: str = ""  # the first words of the reply, which are given
    from_task: bool = False  # whether lm-eval wrote it, so that it must become the tokens that lm-eval would make

    @classmethod
    def asking(cls, text: str, chat: bool) -> "Prompt":
        """The prompt for a text, which may be a whole conversation."""
        if turns := turns_of(text):
            return cls(turns=turns) if chat else cls(f"{transcript(text)}\n\nAssistant:")
        return cls.chat(text) if chat else cls(text)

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

    def up_to_stop(self, text: str) -> str:
        for stop in self.until or ():
            text = text.split(stop)[0]
        return text


@dataclass(frozen=True)
class Scores:
    """One entry per sequence."""

    logprob: np.ndarray  # summed over the scored tokens, in nats
    tokens: np.ndarray  # how many were scored
    greedy: np.ndarray  # whether each of them was the model's first choice


@dataclass(frozen=True)
class Side:
    """One text of a pair, with the positions of the tokens by which it is compared with the other."""

    ids: list[int]
    scored: list[int]


Contrast = tuple[Side, Side]


class Branches(Protocol):
    """Many continuations of one prompt, which the caller grows a token at a time."""

    def start(self) -> np.ndarray:
        """The logits [vocabulary] after the prompt."""

    def grow(self, tokens: Mapping[int, int]) -> np.ndarray:
        """Add a token to each of these branches, by number, and give the logits [branches, vocabulary] after them."""


class LanguageModel:
    """A back end overrides the methods that it supports, and then has those abilities.

    Most take text. Those from `score_tokens` on take the ids of `info.tokenizer`, which only a local model has.
    """

    info: ModelInfo  # the model that an evaluator receives has this, and a back end need not
    chats: bool = True  # whether it takes prompts with turns
    continues_replies: bool = True  # whether those may have an opening
    first_token_only: bool = False  # whether answers in a chat must be one token each
    needs_query: bool = False  # whether `scores` needs queries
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
            "scores": "scores",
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

    def continuations(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scores:
        """The log-probability of each text after its own prompt. Unless it is overridden, this asks `answers`."""
        rows = groupby(zip(prompts, texts, strict=True), itemgetter(0))
        questions = [(prompt, tuple(text for _, text in own)) for prompt, own in rows]
        asked = [([prompt for prompt, _ in own], answers) for answers, own in groupby(questions, itemgetter(1))]
        found = np.concatenate([np.ravel(self.answers(*each)) for each in asked])
        return Scores(found, np.ones(len(found), dtype=int), np.zeros(len(found), dtype=bool))

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        """[texts]: a number for each text, or for each text with its query. With `labels`, it is [texts, labels]."""
        raise NotImplementedError

    def score_tokens(self, sequences: Sequence[Ids], starts: Sequence[int] | None = None) -> Scores:
        """The log-probability of each sequence from position `starts` on, or of all its tokens but the first."""
        raise NotImplementedError

    @property
    def end_tokens(self) -> set[int]:
        """The tokens that end a reply."""
        return {self.info.tokenizer.eos_token_id}

    def branches(self, prompt: Ids, max_tokens: int) -> Branches:
        raise NotImplementedError

    def fill_masks(
        self, sequences: Sequence[Ids], positions: Sequence[int], tokens: Sequence[Ids] | None = None
    ) -> np.ndarray:
        """[sequences, tokens]: log-probabilities with one position of each sequence masked.

        Each sequence has its own `tokens`, and all have equally many. Without them, the whole vocabulary is given.
        """
        raise NotImplementedError

    def score_contrasts(self, pairs: Sequence[Contrast]) -> np.ndarray:
        """[pairs, 2]: each side's sum of log-probabilities over its scored tokens, or for a masked model the mean."""
        raise NotImplementedError
