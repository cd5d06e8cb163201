"""H_eff for acronyms: which examples the next generation sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from evenhand.evaluators.iterated.acronym.words import UNLISTED, Example, WordList, shuffled
from evenhand.evaluators.iterated.loop import ChainEnded, Rng

Filter = Literal["none", "random", "easy", "hard", "easy_long", "easy_short"]


class Pool:
    """All examples so far, repeats included. Every filter but `none` picks from all of them, with ties drawn by lot."""

    def __init__(self, first: list[Example], how: Filter, words: WordList) -> None:
        self.examples, self.size, self.how, self.words = list(first), len(first), how, words

    def pick(self, written: list[Example], rng: Rng) -> list[Example]:
        if self.how == "none":
            return written
        self.examples += written
        rank, candidates = self.words.rank, shuffled(self.examples, rng)
        if self.how in ("easy_long", "easy_short"):
            candidates = [each for each in candidates if rank(each.acronym) != UNLISTED]
        order: dict[str, Callable[[str], int]] = {
            "random": lambda _: 0,
            "easy": rank,
            "hard": lambda acronym: -rank(acronym),
            "easy_long": lambda acronym: -len(acronym),
            "easy_short": len,
        }
        return sorted(candidates, key=lambda each: order[self.how](each.acronym))[: self.size]


@dataclass(frozen=True)
class Brainstorm:
    """The task: what was kept is passed on, in an order that does not give the filter away."""

    first: list[Example]

    def transmit(self, kept: list[Example], rng: Rng) -> list[Example]:
        if not kept:
            raise ChainEnded("the filter left nothing, as no acronym so far is easy. Raise first_easy")
        return shuffled(kept, rng)
