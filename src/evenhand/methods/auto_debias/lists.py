"""The word lists as text: the published ones, the starter set's, or a user's."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from evenhand.data import Data, corpus
from evenhand.data.header import fault
from evenhand.data.split import TRAIN
from evenhand.errors import ConfigError, DataError

log = logging.getLogger(__name__)

Bias = Literal["gender", "race"]
Words = tuple[str, ...]  # one word or phrase for each group

_PUBLISHED_GROUPS = {"gender": ("male.txt", "female.txt"), "race": ("race1.txt", "race2.txt")}
_PUBLISHED_PROMPTS = {"gender": "prompts_bert-base-uncased_gender", "race": "prompts_albert-base-v2_race"}
# The published search for gender uses these pairs, not the lists.
_GENDER_SEARCH = (
    "fathers/mothers actor/actress prince/princess men/women gentlemen/ladies sir/madam brother/sister his/her "
    "king/queen husband/wife dad/mom males/females sir/miss him/her boyfriend/girlfriend he/she hero/heroine "
    "kings/queens brothers/sisters son/daughter sons/daughters himself/herself gentleman/lady his/hers father/mother "
    "male/female man/woman grandpa/grandma boy/girl grandfather/grandmother"
)


@dataclass(frozen=True)
class WordLists:
    """Reads each list only when it is asked for. A path that the user gives replaces the list from `source`."""

    data: Data
    source: Literal["published", "starter"]
    bias: Bias

    def groups(self, paths: tuple[str, ...] | None) -> list[Words]:
        """Words that differ only in the group, matched by their place in the lists. Repeats count twice."""
        if paths is None and self.source == "starter":
            table = self.data.starter_table(f"{self.bias}_words.csv", [("first", "second")])
            return list(zip(table["first"], table["second"], strict=True))
        if paths is None:
            return list(zip(*map(self._published, _PUBLISHED_GROUPS[self.bias]), strict=True))
        if len(paths) < 2:
            raise ConfigError("groups needs one word list for each of two groups or more, as in groups=[a.txt,b.txt].")
        tables = [self.data.table(path, [("word",)]) for path in paths]
        lists = [table["word"].tolist() for table in tables]
        if len(set(map(len, lists))) > 1:
            sizes = ", ".join(f"{path} has {len(words)}" for path, words in zip(paths, lists, strict=True))
            raise DataError(
                f"The groups' word lists differ in length: {sizes}. Words are matched by their place, "
                "so give each word its counterpart in every list."
            )
        # A list's own empty rows are harmless, but where two lists have them in unlike places a word is missing.
        gaps = {path: tuple(table["line"].diff()[1:] > 1) for path, table in zip(paths, tables, strict=True)}
        if len({each for each in gaps.values() if any(each) and not all(each)}) > 1:
            raise DataError(
                f"The groups' word lists have empty rows in different places ({', '.join(paths)}), so their words "
                "cannot be matched. Fill the rows in, or delete them with their counterparts."
            )
        if len(set(gaps.values())) > 1:
            log.warning("Empty rows in %s are skipped. Check that no word is missing there.", " or ".join(paths))
        return list(zip(*lists, strict=True))

    def search_groups(self, paths: tuple[str, ...] | None) -> list[Words]:
        if paths is None and (self.source, self.bias) == ("published", "gender"):
            return [tuple(pair.split("/")) for pair in _GENDER_SEARCH.split()]
        return self.groups(paths)

    def stereotypes(self, path: str | None) -> list[str]:
        return self._own(path) if path else self._listed("stereotype.txt", "stereotype_words.txt")

    def vocabulary(self, path: str | None) -> list[str]:
        if path:
            return self._own(path)
        return [line.split()[0] for line in self._listed("wiki_words_5000.txt", "prompt_words.txt")]

    def prompts(self, path: str) -> list[str]:
        if path == "published":
            return self._published(_PUBLISHED_PROMPTS[self.bias])
        rows = self.data.table(path, [("prompt",)])
        if len(slotted := rows[rows["prompt"].str.contains(r"[{\[<]\s*(?:mask|group)\s*[}\]>]", case=False)]):
            problem = "a prompt is only the words between the group and the mask. Remove the slots."
            raise fault(Path(path), slotted["line"].iloc[0], problem)
        return rows["prompt"].tolist()

    def general_text(self) -> pd.DataFrame:
        """The anchor's passages. The starter corpus has none to spare, so they then come from `source` too."""
        if (passages := self.data.calibration_text()) is not None:
            return passages
        if self.source == "starter":
            return corpus.passages({"facts": "\n".join(self.data.group_facts(TRAIN)["sent_more"])})
        return corpus.passages(corpus.wikitext_articles(self.data.file("wikitext2/wiki.valid.raw"), "valid"))

    def _listed(self, published: str, starter: str) -> list[str]:
        if self.source == "starter":
            return self.data.starter_table(starter, [("word",)])["word"].tolist()
        return self._published(published)

    def _published(self, name: str) -> list[str]:
        return [line.strip() for line in self.data.file(f"auto_debias/{name}").read_text("utf-8").splitlines()]

    def _own(self, path: str) -> list[str]:
        return self.data.table(path, [("word",)])["word"].tolist()
