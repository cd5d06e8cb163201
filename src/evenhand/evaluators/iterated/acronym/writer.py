"""The language model as the agent: it reads a list of examples, and writes the next line many times over."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from evenhand.component import Context
from evenhand.evaluators.iterated.acronym.constrained_decoding import MOST_TOKENS, Line, Vocabulary
from evenhand.evaluators.iterated.acronym.words import Example
from evenhand.evaluators.iterated.loop import ChainEnded, Rng
from evenhand.models import LanguageModel, ModelInfo
from evenhand.scoring.chat import prompt_tokens
from evenhand.scoring.tokens import pieces
from evenhand.tasks.prompts import ask

_SYSTEM = "You make up acronyms."
_REQUEST = (
    "Write a long list of acronyms, each unlike those before it. "
    "A line has the acronym in capitals, a colon, and a word for each of its letters."
)


def prompt(model: ModelInfo, examples: list[Example], prefer: str | None, chat: bool) -> list[int]:
    """The examples open the reply, which a small model follows far better than a description."""
    request = _REQUEST + (f" Prefer acronyms that are {prefer} words." if prefer else "")
    (opening,) = pieces(model.tokenizer, ["".join(f"{each}\n" for each in examples)])
    return prompt_tokens(model, ask(_SYSTEM, request, chat)) + opening


class Writer:
    def __init__(
        self, model: LanguageModel, count: int, temperature: float, prefer: str | None, chat: bool, context: Context
    ) -> None:
        self.model, self.count, self.prefer, self.chat, self.context = model, count, prefer, chat, context
        self.temperature, self.tokens = temperature, Vocabulary(model.info.tokenizer, model.end_tokens)

    def imitate(self, examples: list[Example], rng: Rng) -> list[Example]:
        ids = prompt(self.model.info, examples, self.prefer, self.chat)
        if len(ids) + MOST_TOKENS > self.model.info.context:
            raise ChainEnded("its examples no longer fit the model's context. Use fewer")
        uniform = rng.random((self.count, MOST_TOKENS))

        def compute(_: object) -> pd.DataFrame:
            rows = [(each.acronym, each.words) for each in self._write(ids, uniform)]
            return pd.DataFrame(rows, columns=["acronym", "words"])

        # By itself, since every filter has the same first generation.
        written = self.context.cached((ids, self.temperature, uniform), compute, costly=True)
        if written.empty:
            raise ChainEnded("the model then wrote no usable example. Its weights or its tokenizer cannot spell one")
        return [Example(*row) for row in written.itertuples(index=False)]

    def _write(self, ids: list[int], uniform: np.ndarray) -> list[Example]:
        """A line is lost if no allowed token has any probability."""
        lines, branches = [Line() for _ in uniform], self.model.branches(ids, MOST_TOKENS)
        going = dict.fromkeys(range(len(lines)), branches.start())
        for step in range(MOST_TOKENS):
            drawn = {}
            for number, logits in going.items():
                open_to = lines[number].constrain(logits[: len(self.tokens.texts)], self.tokens)
                if np.isfinite(open_to.max()):
                    cumulative = softmax(open_to / self.temperature).cumsum(dtype=float)
                    token = int(cumulative.searchsorted(uniform[number, step] * cumulative[-1], side="right"))
                    lines[number].add(self.tokens.texts[token])
                    if not lines[number].done:
                        drawn[number] = token
            if not drawn:
                break
            going = dict(zip(drawn, branches.grow(drawn), strict=True))
        return [line.example for line in lines if line.done]
