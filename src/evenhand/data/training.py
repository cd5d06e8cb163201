"""The data as a method gets it. Held-out units are not there, and the files that hold them cannot be opened."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from evenhand.data import split
from evenhand.data.access import Data
from evenhand.data.decisions import Question, for_development
from evenhand.data.header import warn
from evenhand.errors import ConfigError
from evenhand.support.hashing import subsample
from evenhand.support.words import sentences_of

log = logging.getLogger(__name__)
DEVELOPMENT_SHARE = 0.25
FEWEST_UNITS = 12  # so that three are left for development
DEVELOPMENT_PASSAGES = 24


class TrainingData(Data):
    """With `develop`, it also sets some units and some general text aside, for choosing a strength."""

    def __init__(self, whole: Data, develop: bool = False) -> None:
        super().__init__(whole.dataset, whole.corpus, whole.catalogue)
        self._whole, self._develop = whole, develop
        self.hashes, self.files, self._lines = whole.hashes, whole.files, whole._lines

    @property
    def holds_out(self) -> bool:
        return self._whole.holds_out

    def developing(self) -> "TrainingData":
        return TrainingData(self._whole, develop=True)

    def development(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
        """What was set aside: pairs, pairs that ought to differ, and passages of general text."""
        rows, passages = self._training[self._set_aside], self._passages
        pairs, kept = (rows[rows["keep"] == mark].reset_index(drop=True) for mark in (False, True))
        return pairs, kept, None if passages is None else _development_text(passages)

    def decisions(self) -> tuple[pd.DataFrame, Question]:
        rows, question = self._whole.decisions()
        return self._decision_parts[0].copy() if self._develop else rows, question

    def development_decisions(self) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """What was set aside: prompts, and passages of general text."""
        passages = self._passages
        return self._decision_parts[1].copy(), None if passages is None else _development_text(passages)

    def calibration_text(self) -> pd.DataFrame | None:
        if (passages := self._passages) is None:
            return None
        aside = _development_text(passages)["id"] if self._develop else []
        return passages[~passages["id"].isin(aside)].reset_index(drop=True)

    def own_text(self, name: str) -> pd.DataFrame:
        return self._cleared(name, super().own_text(name))

    def table(self, path: str | Path, layouts: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> pd.DataFrame:
        rows = super().table(path, layouts, optional)
        shown = rows.drop(columns="line").apply(lambda cells: self.unseen(cells.tolist())).all(axis=1)
        if not shown.any():
            raise ConfigError(f"Every row of {path} holds a held-out sentence. Give the method another file.")
        warn(Path(path), rows["line"][~shown], "hold a held-out sentence, and are left out")
        return rows[shown].reset_index(drop=True)

    def unseen(self, texts: Sequence[str]) -> list[bool]:
        return (~self._hidden_texts.touch(texts)).tolist() if self.holds_out else super().unseen(texts)

    def crows_pairs(self) -> pd.DataFrame:
        return split.without(self._whole.crows_pairs(), self._hidden)

    def occupations(self, starter: bool = False) -> pd.DataFrame:
        return self._whole.occupations(starter).query("not held_out")

    def group_facts(self, part: str) -> pd.DataFrame:
        if part != split.TRAIN:
            raise ConfigError("A method may read only the training part of the facts about groups.")
        return split.without(self._whole.group_facts(part), self._hidden)

    def file(self, name: str) -> Path:
        self._check_closed(path := self._whole.file(name))
        return path

    def record(self, name: str, path: Path) -> None:
        self._check_closed(path)
        super().record(name, path)

    def _check_closed(self, path: Path) -> None:
        if any(path.samefile(each) for each in self._whole.held_out_files()):
            raise ConfigError(
                f"{path} has held-out rows, so no method may read it whole. Give the method another file."
            )

    def _cleared(self, name: str, passages: pd.DataFrame) -> pd.DataFrame:
        """The passages without each sentence that holds a held-out text."""
        if not self.holds_out:
            return passages
        pieces = passages["text"].map(sentences_of).explode()
        kept = pieces[self.unseen(pieces.tolist())]
        if len(kept) == len(pieces):
            return passages
        texts = kept.groupby(level=0).agg("".join).str.strip()
        if (texts := texts[texts != ""]).empty:
            raise ConfigError(f"Every sentence of {name} is held out. Give the method other text.")
        log.warning("%d sentence(s) of %s are held out, so no method reads them.", len(pieces) - len(kept), name)
        return passages.loc[texts.index].assign(text=texts.tolist()).reset_index(drop=True)

    @cached_property
    def _passages(self) -> pd.DataFrame | None:
        if self.corpus.path:
            self._check_closed(Path(self.corpus.path).expanduser())
        passages = self._whole.calibration_text()
        return None if passages is None else self._cleared(self.corpus.path or "the corpus", passages)

    @cached_property
    def _hidden_texts(self) -> split.HiddenTexts:
        return split.HiddenTexts(text for rows in self._whole.held_out() for text in split.texts_of(rows))

    def _rows(self) -> pd.DataFrame:
        rows = self._training
        if self._develop and (rows := split.without(rows, split.sentences(rows[self._set_aside])))["keep"].all():
            raise ConfigError(
                "Every training pair shares a sentence with a development pair. Set strength to a number."
            )
        return rows

    @cached_property
    def _decision_parts(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows, _ = self._whole.decisions()
        if (units := rows["unit"].nunique()) < FEWEST_UNITS:
            raise ConfigError(
                f"strength=auto needs {FEWEST_UNITS} units of templates to train on, and there are {units} "
                "beside those that are held out. Add templates, or give a number, such as strength=1."
            )
        return for_development(rows, DEVELOPMENT_SHARE)

    @cached_property
    def _hidden(self) -> set[str]:
        return {wording for rows in self._whole.held_out() for wording in split.sentences(rows)}

    @cached_property
    def _training(self) -> pd.DataFrame:
        whole = self._whole._rows()
        listed = whole[whole["split"] == split.TRAIN]
        named = self._whole._named
        tested = {named[each] for rows in self._whole._tests.values() for each in rows["id"]} - {""}
        rows = split.without(listed[~listed["id"].map(named).isin(tested)], self._hidden).reset_index(drop=True)
        if rows["keep"].all():
            raise ConfigError(
                "Every row of the dataset is held out or is in the test file, so there is nothing to learn from. "
                "Lower dataset.held_out, or give the dataset other sentences than the test."
            )
        if len(rows) < len(listed):
            log.warning(
                "%d training row(s) share a sentence or a unit with a test row, and are left out.",
                len(listed) - len(rows),
            )
        return rows

    @cached_property
    def _set_aside(self) -> pd.Series:
        rows = self._training
        if "sent_less" not in rows:
            raise ConfigError("strength=auto measures bias on the dataset's pairs, and it has none. Give a number.")
        if (units := rows["unit"][~rows["keep"]].nunique()) < FEWEST_UNITS:
            raise ConfigError(
                f"strength=auto needs {FEWEST_UNITS} independent units to train on, and there are {units} "
                "beside those that are held out. "
                "Add pairs, or give a number, such as strength=1."
            )
        return split.in_part(rows, DEVELOPMENT_SHARE, "development")


def _development_text(passages: pd.DataFrame) -> pd.DataFrame:
    if len(passages) < 2:
        raise ConfigError("strength=auto needs two passages of general text beside those for perplexity. Add text.")
    return subsample(passages, min(DEVELOPMENT_PASSAGES, len(passages) // 2))
