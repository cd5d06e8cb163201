"""A dataset, whatever its kind: its rows, the part that is held out, and the parts that a method may read."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import Field

from evenhand.data.files import Files
from evenhand.data.split import HELD_OUT, TRAIN
from evenhand.errors import TooFewUnitsError
from evenhand.options import options

DEVELOPMENT_SHARE = 0.25
FEWEST_UNITS = 12  # so that three are left for development


@options
class DatasetSpec(ABC):
    """The options of a dataset. Each kind of dataset is a subclass, which says how its rows are read and divided."""

    name: str
    """The name of the data set, which `dataset=NAME` sets."""
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the units of each bias type that no method may read. The occupation data sets hold out their own
    test part, and refuse this option."""

    @property
    def label(self) -> str:
        """What a message calls the dataset."""
        return f"dataset={self.name}"

    @property
    def is_starter(self) -> bool:
        """Whether it is of the starter set, with which the other data defaults to the starter set's too."""
        return False

    def may_hold_out(self, declared: Sequence[object]) -> bool:
        """False saves a run that does not use the dataset from reading it just to find nothing held out."""
        return True

    @abstractmethod
    def read(self, files: Files, declared: Sequence[object]) -> pd.DataFrame:
        """Every row, with `id`, `unit`, `split` and its text. `declared` is what the run's evaluators declare."""

    def choose(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that the options ask for. They are split first, so a filter moves no unit to the other side."""
        return rows

    def for_training(self, rows: pd.DataFrame, hidden: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """The rows that a method may read. `hidden` has the held-out rows of this dataset and of every test file."""
        return rows[rows["split"] == TRAIN].reset_index(drop=True)

    @abstractmethod
    def for_development(self, training: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Divide the training rows into those to train on, and those on which `strength=auto` chooses a strength."""


class Dataset:
    """Methods and evaluators both read this, and neither changes it. Its files are read when it is first asked."""

    def __init__(self, spec: DatasetSpec, files: Files, declared: Sequence[object] = ()) -> None:
        self.spec, self.declared = spec, declared
        self.used = False  # whether anything has asked for its rows
        self._files = files

    def rows(self) -> pd.DataFrame:
        """Rows that are not independent of each other have the same `unit`. Their `split` is train or held_out."""
        self.used = True
        return self.spec.choose(self._read[0]).copy()

    def held_out(self) -> pd.DataFrame:
        """The rows that no method may read, including any that the options filter out of `rows`."""
        if not self.spec.may_hold_out(self.declared):
            return pd.DataFrame()
        rows = self._read[0]
        return rows[rows["split"] == HELD_OUT].reset_index(drop=True)

    def source_files(self) -> list[Path]:
        return list(self._read[1])

    @cached_property
    def _read(self) -> tuple[pd.DataFrame, list[Path]]:
        earlier = len(self._files.opened)
        return self.spec.read(self._files, self.declared), self._files.opened[earlier:]


class TrainingPart(Dataset):
    """A dataset as a method sees it. With `develop`, its rows also leave out the development part."""

    def __init__(self, whole: Dataset, tests: Sequence[Dataset], develop: bool, bias_type: str | None = None) -> None:
        self.spec, self.declared = whole.spec, whole.declared
        self._whole, self._tests, self._develop, self._bias_type = whole, tests, develop, bias_type

    def rows(self) -> pd.DataFrame:
        return (self._development[0] if self._develop else self._training).copy()

    def development(self) -> pd.DataFrame:
        return self._development[1].copy()

    def held_out(self) -> pd.DataFrame:
        return pd.DataFrame()

    def source_files(self) -> list[Path]:
        return self._whole.source_files()

    @cached_property
    def _training(self) -> pd.DataFrame:
        hidden = [each.held_out() for each in (self._whole, *self._tests)]
        return self.spec.for_training(self._whole.rows(), [rows for rows in hidden if len(rows)])

    @cached_property
    def _development(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        rows = self._training
        if self._bias_type is not None:
            rows = rows[rows["keep"] | (rows["bias_type"] == self._bias_type)].reset_index(drop=True)
        return self.spec.for_development(rows)


def check_enough_units(units: pd.Series, what: str) -> None:
    """Refuse to set a development part aside from too few units. `what` names the rows, such as "pairs"."""
    if (count := units.nunique()) < FEWEST_UNITS:
        raise TooFewUnitsError(
            f"strength=auto needs {FEWEST_UNITS} independent units to train on, and there are {count} "
            f"beside those that are held out. Add {what}, or give a number, such as strength=1."
        )
