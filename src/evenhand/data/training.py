"""The data as a method gets it. Held-out units are not there, and the files that hold them cannot be opened."""

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pandas as pd

from evenhand.data import split
from evenhand.data.access import Data
from evenhand.data.dataset import TrainingPart
from evenhand.data.header import warn
from evenhand.errors import ConfigError
from evenhand.support.hashing import subsample
from evenhand.support.words import sentences_of

log = logging.getLogger(__name__)
DEVELOPMENT_PASSAGES = 24


class TrainingData(Data):
    """The run's data without its held-out rows.

    With `develop`, some training units and some general text are also left out, so that `strength=auto` can choose a
    strength on data that the method has not read.
    """

    dataset: TrainingPart

    def __init__(self, whole: Data, develop: bool = False, bias_type: str | None = None) -> None:
        super().__init__(whole.dataset.spec, whole.corpus, whole.catalogue)
        self.dataset = TrainingPart(whole.dataset, whole.tests, develop, bias_type)
        self._whole, self._develop = whole, develop
        self.hashes, self.files, self.places, self.tested = whole.hashes, whole.files, whole.places, whole.tested

    @property
    def holds_out(self) -> bool:
        return self._whole.holds_out

    def developing(self, bias_type: str | None = None) -> "TrainingData":
        """With a `bias_type`, only its rows are given, beside all pairs that ought to differ."""
        return TrainingData(self._whole, True, bias_type)

    def development_text(self) -> pd.DataFrame | None:
        """The passages of general text that are set aside for choosing a strength."""
        if (passages := self._passages) is None:
            return None
        if len(passages) < 2:
            raise ConfigError("strength=auto needs two passages of general text beside those for perplexity. Add text.")
        return subsample(passages, min(DEVELOPMENT_PASSAGES, len(passages) // 2))

    def calibration_text(self) -> pd.DataFrame | None:
        if (passages := self._passages) is None:
            return None
        aside = self.development_text() if self._develop else None
        return passages[~passages["id"].isin([] if aside is None else aside["id"])].reset_index(drop=True)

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
        self._refuse_held_out(path := self._whole.file(name))
        return path

    def record(self, name: str, path: Path) -> None:
        self._refuse_held_out(path)
        super().record(name, path)

    def _refuse_held_out(self, path: Path) -> None:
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
            self._refuse_held_out(Path(self.corpus.path).expanduser())
        passages = self._whole.calibration_text()
        return None if passages is None else self._cleared(self.corpus.path or "the corpus", passages)

    @cached_property
    def _hidden_texts(self) -> split.HiddenTexts:
        return split.HiddenTexts(text for rows in self._whole.held_out() for text in split.texts_of(rows))

    @cached_property
    def _hidden(self) -> set[str]:
        return {wording for rows in self._whole.held_out() for wording in split.wordings(rows)}
