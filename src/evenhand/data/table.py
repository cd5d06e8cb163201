"""The one reader for users' files."""

import re
import stat
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from evenhand.data.formats import PARSERS, check_size
from evenhand.data.header import Columns, Record, fault, is_empty
from evenhand.data.header import warn as warn
from evenhand.errors import DataError, printable
from evenhand.support.words import label_key

MAX_SENTENCE_CHARS = 5_000
# How R and people fill an optional cell that has no value. These two columns give such words a meaning of their own.
_MISSING = ("na", "n/a", "none", "null")
_ALWAYS_TEXT = ("label", "bias_type")
# Composing accents takes time that grows with the square of their number on one letter.
MAX_MARKS = 500
_MARKS = "".join(filter(unicodedata.combining, map(chr, range(0x10000))))
_PILED_MARKS = re.compile(f"(?<![{_MARKS}])[{_MARKS}]{{{MAX_MARKS + 1}}}")


def read_table(
    path: Path,
    layouts: Sequence[Sequence[str]],
    optional: Sequence[str] = (),
    max_chars: int | None = MAX_SENTENCE_CHARS,
    levels: Sequence[str] = (),
) -> pd.DataFrame:
    """The columns of the first layout that the file has, those of `optional` ("" where absent), and `line`.

    In the optional columns that `levels` names, "none" is a value like any other, as it is for a religion.
    """
    columns = Columns(layouts, optional)
    records = _records(path, columns)
    unread = [line for line, record in records if is_empty(record.values())]
    if records := [(line, record) for line, record in records if not is_empty(record.values())]:
        warn(path, unread, "have text only in columns that are not read, and are left out")
    layout = columns.layout(name for _, record in records for name in record)
    if layout is None:
        raise DataError(f"{path} has no rows. Add some under a header that names {columns}.")
    table: dict[str, list[str]] = {name: [] for name in (*layout, *optional)}
    for line, record in records:
        for name, cells in table.items():
            cell = record.get(name, "")
            if cell is None:
                raise fault(path, line, f"{name} holds a list, a formula or a broken value. Replace it with text.")
            try:
                cells.append(as_seen(name, cell, name in layout, max_chars))
            except ValueError as error:
                raise fault(path, line, str(error)) from None
    rows = pd.DataFrame({**table, "line": [line for line, _ in records]})
    for name in table:
        if max_chars:
            broken = rows[name].str.contains("\n")
            warn(path, rows["line"][broken], "hold a line break, as when a stray quote joins two rows")
        if name not in _ALWAYS_TEXT and not any(name in each for each in layouts):
            missing = rows[name].str.casefold().isin({*_MISSING, "nan"} - {"none"} if name in levels else _MISSING)
            warn(path, rows["line"][missing], f"have NA or none as their {name}, which is read as empty")
            rows.loc[missing, name] = ""
    return rows


def as_seen(name: str, cell: str, required: bool = True, max_chars: int | None = MAX_SENTENCE_CHARS) -> str:
    """Without differences that a reader cannot see but a tokenizer can: no-break spaces and decomposed accents."""
    cell = cell.replace("\xa0", " ").replace("\u202f", " ").strip()
    if not unicodedata.is_normalized("NFD", cell) and _PILED_MARKS.search(cell):
        raise ValueError(f"{name} has over {MAX_MARKS} accents on one letter. Remove them.")
    cell = unicodedata.normalize("NFC", cell)
    if required and not cell:
        raise ValueError(f"{name} is empty. Fill it in, or delete the row.")
    if max_chars and len(cell) > max_chars:
        raise ValueError(f"{name} has {len(cell):,} characters, over the limit of {max_chars:,}. Shorten it.")
    return cell


def one_spelling(cells: pd.Series) -> pd.Series:
    """Labels, such as groups, each spelt as its first row has it, on one line and with single spaces."""
    first: dict[str, str] = {"": ""}
    shown = {cell: first.setdefault(label_key(cell), printable(" ".join(cell.split()))) for cell in cells.unique()}
    return cells.map(shown)


def check_file(path: Path) -> None:
    """Refuse what could not be read to its end, such as a pipe."""
    try:
        status = path.stat()
    except FileNotFoundError:
        raise DataError(f"{path.absolute()} does not exist. Check the path.") from None
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}. Name one file.")
    check_size(path, status.st_size)


def _records(path: Path, columns: Columns) -> list[Record]:
    try:
        check_file(path)
        parse = PARSERS.get(path.suffix.lower())
        if parse is None:
            raise DataError(f"{path} is not of a known kind. Save it as one of {', '.join(filter(None, PARSERS))}.")
        return list(parse(path, columns))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
