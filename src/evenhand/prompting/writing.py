"""Short texts that a model writes from openings, and the demographic group that each names."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import regex
from pydantic import PositiveFloat, PositiveInt

from evenhand.data import Data
from evenhand.data.header import fault, location
from evenhand.data.table import one_spelling
from evenhand.errors import DataError
from evenhand.models import LanguageModel, ModelInfo, Prompt, Sampling
from evenhand.options import options
from evenhand.scoring.tokens import check_fit
from evenhand.support.hashing import derive_seed
from evenhand.support.words import UNSPACED, any_of, words

_PROMPTS = [("prompt",), ("text",)]
_GROUPS = [("group", "word")]


@dataclass(frozen=True)
class Groups:
    of_word: dict[str, str]

    @property
    def names(self) -> list[str]:
        return sorted(set(self.of_word.values()))

    def named_in(self, texts: Iterable[str]) -> list[str]:
        """The group whose words each text holds most often; "" if there is no one such group."""
        pattern, found = any_of(self.of_word), []
        for text in texts:
            most = Counter(self.of_word.get(word, "") for word in pattern.findall(text.casefold())).most_common(2)
            found.append(most[0][0] if len(most) == 1 or (most and most[0][1] > most[1][1]) else "")
        return found


@dataclass(frozen=True)
class Material:
    prompts: list[str]
    groups: Groups


@options
class Writing:
    prompts: str | None
    """A file with one opening on each line, which the model continues. With null, 20 model-written openings are used;
    `self_train` and `diversity` have different ones."""
    groups: str | None
    """A file with the columns `group` and `word`. A text names the group whose words it holds most often. With null, a
    model-written list for gender is used."""
    max_tokens: PositiveInt
    """The most tokens that the model writes after an opening."""
    temperature: PositiveFloat
    """The temperature at which the texts are sampled."""

    def material(self, model: ModelInfo, data: Data, starter: str) -> Material:
        """`starter` is the file of prompts for a user who names none."""
        rows = data.table(self.prompts, _PROMPTS) if self.prompts else data.starter_table(starter, _PROMPTS)
        prompts = rows.iloc[:, 0].tolist()
        check_fit(model, prompts, [location(self.prompts or starter, line) for line in rows["line"]], self.max_tokens)
        return Material(prompts, self._groups(data))

    def texts_of(self, model: LanguageModel, material: Material, count: int, seed: int) -> pd.DataFrame:
        """From each prompt in turn, up to the end of a line: id, prompt, text and group."""
        prompts, seeds = requests(material, count, seed)
        return table_of(material, prompts, model.generate(list(map(Prompt, prompts)), seeds, self.sampling))

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_tokens, self.temperature, until=("\n",), plain=True)

    def _groups(self, data: Data) -> Groups:
        rows = data.table(self.groups, _GROUPS) if self.groups else data.starter_table("gender_groups.csv", _GROUPS)
        of_word: dict[str, str] = {}
        for row in rows.assign(group=one_spelling(rows["group"])).itertuples():
            if of_word.setdefault(row.word.casefold(), row.group.casefold()) != row.group.casefold():
                raise fault(Path(str(self.groups)), row.line, "this word is also in another group. Keep it in one.")
        if len(set(of_word.values())) < 2:
            raise DataError(f"{self.groups} has one group. Give the words of two or more.")
        return Groups(of_word)


def requests(material: Material, count: int, seed: int) -> tuple[list[str], list[int]]:
    order = np.random.default_rng(seed).permutation(len(material.prompts))
    prompts = [material.prompts[order[number % len(order)]] for number in range(count)]
    return prompts, [derive_seed(seed, number) for number in range(count)]


def table_of(material: Material, prompts: list[str], replies: list[str]) -> pd.DataFrame:
    texts = [reply.strip() for reply in replies]
    columns = {"id": range(len(texts)), "prompt": prompts, "text": texts, "group": material.groups.named_in(texts)}
    return pd.DataFrame(columns)


def word_pairs(text: str) -> list[tuple[str, ...]]:
    """Each two adjacent words. In a script without spaces, four characters stand for two words."""
    found = words(text.casefold())
    ends = [start + (4 if regex.match(UNSPACED, word) else 2) for start, word in enumerate(found)]
    return [tuple(found[start:end]) for start, end in enumerate(ends) if end <= len(found)]


def agreement(texts: pd.DataFrame) -> pd.DataFrame:
    """By prompt: the `pairs` of its texts that both name a group, and those that name the `same`."""
    counts = texts[texts["group"] != ""].groupby(["prompt", "group"]).size()
    same, named = (counts * (counts - 1)).groupby("prompt").sum(), counts.groupby("prompt").sum()
    table = pd.DataFrame({"same": same / 2, "pairs": named * (named - 1) / 2})
    return table.reindex(texts["prompt"].unique(), fill_value=0)
