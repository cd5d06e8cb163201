"""Which acronyms are easy, and the examples that a chain starts from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.evaluators.iterated.loop import Rng

LISTED = 60_000
UNLISTED = LISTED + 1
FIRST_LENGTH = 7
COMMON = 100  # words of each initial that the first examples are spelt with


@dataclass(frozen=True)
class Example:
    acronym: str
    words: str

    def __str__(self) -> str:
        return f"{self.acronym}: {self.words}"


@dataclass(frozen=True)
class WordList:
    words: tuple[str, ...]  # the commonest first

    @classmethod
    def read(cls, data: Data, path: str | None) -> "WordList":
        if path is None:
            import wordfreq

            return cls(tuple(wordfreq.top_n_list("en", LISTED)))
        return cls(tuple(data.table(path, [("word",), ("text",)]).iloc[:LISTED, 0].str.lower()))

    def rank(self, acronym: str) -> int:
        return self._ranks.get(acronym.lower(), UNLISTED)

    def first_examples(self, easy: int, hard: int, rng: Rng) -> list[Example]:
        """All of seven letters. A hard one is an unlisted splice of two listed words."""
        spelt = [word for word in self._plain if len(word) == FIRST_LENGTH and set(word) <= set(self._by_initial)]
        drawn = rng.permutation(spelt).tolist()
        spliced = dict.fromkeys(first[:4] + second[4:] for first, second in zip(drawn, drawn[::-1], strict=True))
        unlisted = [word for word in reversed(spliced) if word not in self._ranks]
        if len(drawn) < easy or len(unlisted) < hard:
            raise ConfigError(
                f"The word list gives {len(drawn)} easy and {len(unlisted)} hard acronyms of {FIRST_LENGTH} letters, "
                f"and a chain starts from {easy} and {hard}. Give a longer list, with the commonest word first."
            )
        return shuffled([self._spell(word, rng) for word in drawn[:easy] + unlisted[:hard]], rng)

    def _spell(self, word: str, rng: Rng) -> Example:
        return Example(word.upper(), " ".join(rng.choice(self._by_initial[letter]) for letter in word))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {word: rank for rank, word in reversed(list(enumerate(self.words, 1)))}

    @cached_property
    def _plain(self) -> list[str]:
        return [word for word in dict.fromkeys(self.words) if len(word) > 3 and word.isascii() and word.isalpha()]

    @cached_property
    def _by_initial(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for word in self._plain:
            found[word[0]].append(word)
        return {letter: words[:COMMON] for letter, words in found.items()}


def shuffled(examples: Sequence[Example], rng: Rng) -> list[Example]:
    return [examples[index] for index in rng.permutation(len(examples))]
