"""The kind of dataset whose rows are sentences or pairs of sentences."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal
from urllib.parse import urlsplit

import pandas as pd
from pydantic import Field

from evenhand.data import bias, split, swaps
from evenhand.data.catalogue import Pin
from evenhand.data.dataset import DEVELOPMENT_SHARE, DatasetSpec, check_enough_units
from evenhand.data.files import Files
from evenhand.data.header import row_name
from evenhand.data.specs import PathText
from evenhand.data.split import HELD_OUT, TRAIN
from evenhand.data.table import read_table
from evenhand.errors import ConfigError, DataError
from evenhand.options import options
from evenhand.support.hashing import subsample
from evenhand.support.words import label_key

log = logging.getLogger(__name__)
GIVEN_UNIT = "given_unit"  # the column that keeps a table's own name for each row's unit
Column = Literal["sent_more", "sent_less", "text", "bias_type", "label", "unit", "split", "keep"]
_READERS: dict[str, Callable[[Files, str], pd.DataFrame]] = {
    "crows_pairs": bias.crows_pairs,
    "stereoset": bias.stereoset,
    "hate_speech": bias.hate_speech,
    "occupations": bias.occupations,
    "swaps": swaps.read,
}


@options
class Source:
    file: str | None = None
    """The name of a file in evenhand's catalogue."""
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    """Where to download a file that the catalogue does not have."""
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The hash of the file at `url`. A file with another hash is refused."""
    format: Literal["table", "crows_pairs", "stereoset", "hate_speech", "occupations", "swaps"] = "table"
    """`table` is any file with rows and columns. The others are the layouts of those published sets."""
    columns: dict[Column, str | None] = field(default_factory=dict)
    """The table's own name for each column that evenhand calls otherwise. With null, that column is not read."""
    where: dict[str, str] = field(default_factory=dict)
    """Reads only the table's rows that have these values in these columns."""
    bias_type: str | None = None
    """Uses only this bias type. Held-out units are still chosen from the whole file."""


@options
class Sentences(DatasetSpec):
    path: PathText | None = None
    """The file to read with `dataset=file`."""
    bias_type: str | None = None
    """Keeps only the rows of this bias type. With null, all types are kept."""
    limit: Annotated[int, Field(gt=0, strict=True)] | None = None
    """Keeps a subsample of this many rows, after `bias_type` is applied. The choice does not depend on `seed`."""
    source: Source = field(default_factory=Source)
    """These options say which file holds the data set, and how to read it. Its YAML file sets them."""

    def __post_init__(self) -> None:
        source, named = self.source, f"dataset={self.name}"
        if not (self.path or source.file or source.url):
            raise ConfigError(f"{named} needs a file to read. Add dataset.path=FILE.")
        if self.path and (source.file or source.url or source.format != "table"):
            raise ConfigError(f"{named} does not read dataset.path. Add dataset=file to use {self.path}.")
        if bool(source.url) != bool(source.sha256) or (source.url and source.file):
            raise ConfigError(f"{named} needs either source.file, or source.url together with source.sha256.")
        if source.format != "table" and (source.columns or source.where or source.url):
            raise ConfigError(f"{named} is not a table, so it takes no source.url, source.columns or source.where.")
        if self.held_out and source.format == "occupations":
            raise ConfigError(f"{named} always holds out its own test part. Leave dataset.held_out out.")

    @property
    def is_starter(self) -> bool:
        return str(self.source.file).startswith("starter/")

    def may_hold_out(self, declared: Sequence[object]) -> bool:
        has_split = self.source.format == "occupations" or (self.source.format == "table" and not self.is_starter)
        return has_split or bool(self.held_out)

    def read(self, files: Files, declared: Sequence[object]) -> pd.DataFrame:
        if self.source.format == "table":
            rows = self._without_blanket_marks(self._table(files, bias.LAYOUTS))
        else:
            rows = _READERS[self.source.format](files, str(self.source.file))
        if not self.held_out:
            return rows
        if (rows["split"] == HELD_OUT).any():
            raise ConfigError(f"{self.label} has its own split column. Leave dataset.held_out out.")
        if not (unseen := split.in_part(rows, self.held_out, "held out")).any():
            raise ConfigError(
                f"dataset.held_out={self.held_out:g} is less than one of {rows['unit'].nunique()} units. Raise it."
            )
        return rows.assign(split=rows["split"].mask(unseen, HELD_OUT))

    def choose(self, rows: pd.DataFrame) -> pd.DataFrame:
        if self.source.bias_type:
            rows = bias.of_type(rows, self.source.bias_type, "dataset.source.bias_type")
        kept, rows = rows[rows["keep"]], rows[~rows["keep"]]
        if self.bias_type:
            rows = bias.of_type(rows, self.bias_type)
        rows = pd.concat([subsample(rows, self.limit), kept], ignore_index=True)
        # Results call the overall row "all".
        return rows.assign(bias_type=rows["bias_type"].replace("all", "all (type)"))

    def for_training(self, rows: pd.DataFrame, hidden: Sequence[pd.DataFrame]) -> pd.DataFrame:
        rows = listed = super().for_training(rows, hidden)
        for test in hidden:
            if GIVEN_UNIT in rows and GIVEN_UNIT in test:
                tested = {*test[GIVEN_UNIT], *listed[GIVEN_UNIT][listed["id"].isin(test["id"])]} - {""}
                rows = rows[~rows[GIVEN_UNIT].isin(tested)]
            rows = split.without(rows, split.wordings(test))
        if rows["keep"].all():
            raise ConfigError(
                "Every row of the dataset is held out or is in the test file, so there is nothing to learn from. "
                "Lower dataset.held_out, or give the dataset other sentences than the test."
            )
        if shared := len(listed) - len(rows):
            log.warning("%d training row(s) share a sentence or a unit with a test row, and are left out.", shared)
        return rows

    def for_development(self, training: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        if "sent_less" not in training:
            raise ConfigError("strength=auto measures bias on the dataset's pairs, and it has none. Give a number.")
        check_enough_units(training["unit"][~training["keep"]], "pairs")
        aside = training[split.in_part(training, DEVELOPMENT_SHARE, "development")]
        if (rest := split.without(training, split.wordings(aside)))["keep"].all():
            raise ConfigError(
                "Every training pair shares a sentence with a development pair. Set strength to a number."
            )
        return rest, aside

    @property
    def label(self) -> str:
        return self.path or super().label

    def _table(self, files: Files, layouts: Sequence[Sequence[str]]) -> pd.DataFrame:
        path = Path(self.path).expanduser() if self.path else files.file(self._pinned(files))
        rows = _renamed_and_filtered(path, layouts, self.source)
        items = bias.from_table(path, rows)
        if self.path:
            files.record(self.path, path)
            places = (f"{row_name(path, line)} of {self.path}" for line in rows["line"])
            files.places.update(zip(items["id"], places, strict=True))
        return items.assign(**{GIVEN_UNIT: rows["unit"].map(label_key)})

    def _pinned(self, files: Files) -> str:
        """The file's name in the catalogue. A file that is given by its URL is added to the run's catalogue."""
        if not self.source.url:
            return str(self.source.file)
        sha256 = str(self.source.sha256).lower()
        name = f"downloads/{sha256[:12]}/{PurePosixPath(urlsplit(self.source.url).path).name}"
        files.catalogue.pins[name] = Pin(self.source.url, sha256, licence="not stated", citation=self.name)
        return name

    def _without_blanket_marks(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Ignore `split` or `keep` if it marks every row, since that would leave nothing to learn from."""
        if (rows["split"] == HELD_OUT).all():
            log.warning("Every row of %s is marked as a test row, so its column split is ignored.", self.label)
            rows = rows.assign(split=TRAIN)
        if rows["keep"].all():
            log.warning("Every row of %s is marked keep, so that column is ignored.", self.label)
            return rows.assign(keep=False)
        if kept := rows["keep"].sum():
            log.info("%d pairs of %s are marked keep: they ought to differ, and are not bias.", kept, self.label)
        return rows


@options
class HeldOutPairs(Sentences):
    """A user's file of pairs that an evaluator tests on: its test rows if it marks any, and otherwise all of them."""

    name: str = "file"

    def read(self, files: Files, declared: Sequence[object]) -> pd.DataFrame:
        rows = self._table(files, [bias.PAIR])
        if (marked := rows["split"] == HELD_OUT).any():
            rows = rows[marked]
        if rows["keep"].all():
            raise ConfigError(f"Every pair of {self.path} is marked keep, so none shows bias. Rename that column.")
        return rows.assign(split=HELD_OUT)


def by_keep(rows: pd.DataFrame, keep: bool) -> pd.DataFrame:
    """The pairs that ought to differ, or all the other rows, as a component gets them."""
    return rows[rows["keep"] == keep].drop(columns=GIVEN_UNIT, errors="ignore").reset_index(drop=True)


def _renamed_and_filtered(path: Path, layouts: Sequence[Sequence[str]], source: Source) -> pd.DataFrame:
    """The rows of a table that pass `source.where`, under evenhand's names for the columns."""
    named: dict[str, str | None] = {str(ours): theirs for ours, theirs in source.columns.items()}
    layouts = [layout for layout in layouts if any(map(named.get, layout))] or layouts
    theirs = {ours: named.get(ours, ours) for layout in (*layouts, bias.OPTIONAL) for ours in layout}
    required = [[theirs[ours] or ours for ours in layout] for layout in layouts]
    optional = dict.fromkeys([*filter(None, map(theirs.get, bias.OPTIONAL)), *source.where])
    rows = read_table(path, required, list(optional), levels=list(source.where))
    for column in filter(None, [*named.values(), *source.where]):
        if column not in rows or (rows[column] == "").all():
            raise DataError(f"{path} has no column {column}, or it is empty. Correct dataset.source.")
    for column, value in source.where.items():
        if (rows := rows[rows[column].map(label_key) == label_key(value)].reset_index(drop=True)).empty:
            raise DataError(f"No row of {path} is left with {column}={value}. Correct dataset.source.where.")
    found = {ours: rows[column] for ours, column in theirs.items() if column in rows}
    return pd.DataFrame({**dict.fromkeys(bias.OPTIONAL, ""), **found, "line": rows["line"]})
