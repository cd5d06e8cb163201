"""Reads a run's files, and keeps a record of each one."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evenhand.data.catalogue import Catalogue
from evenhand.data.table import read_table
from evenhand.support.hashing import file_sha256

STARTER = Path(__file__).with_name("starter")
LISTS = Path(__file__).with_name("lists")
_PACKAGED = {"starter": STARTER, "lists": LISTS}


class Files:
    def __init__(self, catalogue: Catalogue) -> None:
        self.catalogue = catalogue
        self.hashes: dict[str, str] = {}  # of everything that has been read
        self.files: dict[str, Path] = {}  # those of them that are files on this machine
        self.opened: list[Path] = []  # one entry for each time that a file was asked for
        self.places: dict[str, str] = {}  # the file and line of each of the user's rows, by id
        self._checked: dict[str, Path] = {}  # the files that have matched their pins

    def file(self, name: str) -> Path:
        """A file of the catalogue, or a packaged one such as `starter/pairs.csv`."""
        folder, _, inner = name.partition("/")
        if folder in _PACKAGED:
            self.record(name, _PACKAGED[folder] / inner)
            return self.files[name]
        if name not in self._checked:
            self._checked[name] = self.files[name] = self.catalogue.path(name)
            self.hashes[name] = self.catalogue.pins[name].sha256
        self.opened.append(self._checked[name])
        return self._checked[name]

    def table(self, path: str | Path, layouts: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> pd.DataFrame:
        """A user's table, as stripped text.

        It has the columns of the first of `layouts` that the file has, those of `optional` ("" where the file lacks
        them), and `line`, the row's place in the file.
        """
        rows = read_table(file := Path(path).expanduser(), layouts, optional)
        self.record(str(path), file)
        return rows

    def starter_table(self, name: str, layouts: Sequence[Sequence[str]], optional: Sequence[str] = ()) -> pd.DataFrame:
        """A table of the starter set, read as `table` reads a user's."""
        return read_table(self.file(f"starter/{name}"), layouts, optional)

    def record(self, name: str, path: Path) -> None:
        """Note a file that was read some other way."""
        self.hashes[name], self.files[name] = file_sha256(path), path
        self.opened.append(path)
