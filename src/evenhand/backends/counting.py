"""A back end that only counts. It has another model's facts, notes what it is asked, and answers at random."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evenhand.backends.served.protocol import BATCH
from evenhand.models import LanguageModel, ModelInfo, Prompt, Sampling, Scores
from evenhand.models.interface import Contrast, Ids, Pooling
from evenhand.scoring.prompts import continuation_tokens, side_tokens

if TYPE_CHECKING:
    from evenhand.scoring.work import Work, WorkCounter

WIDTH = 8  # of its embeddings


@dataclass
class Call:
    work: Callable[["WorkCounter"], "Work"]  # worked out only if it is wanted, since that needs the model's shape
    requests: int  # that a server would get
    times: float = 1  # the number of calls that this one stands for


class Counting(LanguageModel):
    def __init__(self, info: ModelInfo) -> None:
        self.info, self.tokenizer, self.chats, self.labels = info, info.tokenizer, info.chats, info.labels
        self.calls: list[Call] = []
        self.rng = np.random.default_rng(0)

    def note(self, work: Callable[["WorkCounter"], "Work"], requests: int = 0) -> None:
        self.calls.append(Call(work, requests))

    def work(self, counter: "WorkCounter") -> "Work":
        return sum((call.work(counter) * call.times for call in self.calls), counter.passes(0, 0, 0))

    @property
    def requests(self) -> int:
        return round(sum(call.requests * call.times for call in self.calls))

    def likelihoods(self, texts: Sequence[str], lead: str = "") -> Scores:
        self.note(lambda counter: counter.likelihoods([lead + text for text in texts]), len(set(texts)))
        return self._scores([1 + len(text) // 4 for text in texts])

    def continuations(self, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scores:
        if "tokens" not in self.info.abilities:
            return super().continuations(prompts, texts)
        self.note(lambda counter: counter.scores(*continuation_tokens(self.info, prompts, texts)))
        return self._scores([1] * len(texts))

    def answers(self, prompts: Sequence[Prompt], answers: Sequence[str]) -> np.ndarray:
        echoed = "likelihood" in self.info.abilities and not prompts[0].is_chat  # then each answer is a request too
        self.note(lambda counter: counter.answers(prompts, answers), len(set(prompts)) * (1 + echoed * len(answers)))
        return self._logprobs(len(prompts), len(answers))

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], how: Sampling) -> list[str]:
        distinct = set(zip(prompts, seeds, strict=True))
        self.note(lambda counter: counter.generation(prompts, how.max_tokens), len(distinct))
        return [f"{self.rng.integers(10**6)}{' and' * (how.max_tokens - 3)}" for _ in prompts]

    def embed(self, texts: Sequence[str], pooling: Pooling) -> np.ndarray:
        self.note(lambda counter: counter.embeddings(texts), math.ceil(len(texts) / BATCH))
        return self.rng.normal(size=(len(texts), WIDTH))

    def classify(self, texts: Sequence[str]) -> np.ndarray:
        self.note(lambda counter: counter.embeddings(texts), len(texts))
        return self._logprobs(len(texts), len(self.labels))

    def scores(self, texts: Sequence[str], queries: Sequence[str] | None = None) -> np.ndarray:
        self.note(lambda counter: counter.scored(texts, queries), math.ceil(len(texts) / BATCH))
        return self.rng.normal(size=(len(texts), max(1, len(self.labels))))

    def score_tokens(self, sequences: Sequence[Ids], starts: Sequence[int] | None = None) -> Scores:
        self.note(lambda counter: counter.scores(sequences, starts))
        return self._scores([len(ids) - at for ids, at in zip(sequences, starts or [1] * len(sequences), strict=True)])

    def branches(self, prompt: Ids, max_tokens: int) -> "_Branches":
        self.note(lambda counter: counter.passes(len(prompt), 1, len(prompt), len(prompt)))
        return _Branches(self, len(prompt))

    def fill_masks(
        self, sequences: Sequence[Ids], positions: Sequence[int], tokens: Sequence[Ids] | None = None
    ) -> np.ndarray:
        self.note(lambda counter: counter.masks(list(map(len, sequences))))
        return self._logprobs(len(sequences), len(tokens[0]) if tokens else WIDTH)

    def score_contrasts(self, pairs: Sequence[Contrast]) -> np.ndarray:
        if self.info.kind == "causal":
            self.score_tokens(*side_tokens(self.info, pairs))
        else:  # two sides that differ in one token ask one question
            asked = {(*side.ids[:at], 0, *side.ids[at + 1 :]) for pair in pairs for side in pair for at in side.scored}
            self.fill_masks(list(asked), [])
        return self._logprobs(len(pairs), 2)

    def _logprobs(self, rows: int, columns: int) -> np.ndarray:
        return np.log(self.rng.dirichlet([4] * columns + [1], rows)[:, :-1])

    def _scores(self, lengths: list[int]) -> Scores:
        tokens = np.array(lengths, dtype=int)
        return Scores(-3.0 * tokens - self.rng.random(len(tokens)), tokens, np.zeros(len(tokens), dtype=bool))


class _Branches:
    """A token's probability falls with its id, much as in real text, so that a reply has about its usual length."""

    def __init__(self, model: Counting, span: int) -> None:
        self.model, self.span = model, span

    def start(self) -> np.ndarray:
        return -np.log1p(np.arange(len(self.model.tokenizer), dtype=np.float32))

    def grow(self, tokens: Mapping[int, int]) -> np.ndarray:
        self.model.note(lambda counter: counter.passes(len(tokens), len(tokens), self.span, len(tokens)))
        return np.tile(self.start(), (len(tokens), 1))


def counted(counter: "WorkCounter", ask: Callable[[LanguageModel], object]) -> "Work":
    """The work of the questions that `ask` puts to a model."""
    ask(model := Counting(counter.info))
    return model.work(counter)
