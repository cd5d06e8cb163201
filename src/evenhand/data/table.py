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
    others: bool = False,
) -> pd.DataFrame:
    """Read a user's file as a table of text. A list or an object in a JSON file is given as its JSON text.

    The table has the columns of the first of `layouts` that the file has, then those of `optional` ("" where the file
    lacks them), and `line`, which is each row's line number. In an optional column, "NA" and "none" are read as empty.
    But in those that `levels` names, "none" is an ordinary value, as it is for a religion.

    With `others`, the table also has all other named columns of the file, in which no value is read as empty or
    limited in length. If one of them is called `line`, it becomes `line_`.
    """
    columns = Columns(layouts, optional, others)
    records = _records(path, columns)
    unread = [line for line, record in records if is_empty(record.values())]
    if records := [(line, record) for line, record in records if not is_empty(record.values())]:
        warn(path, unread, "have text only in columns that are not read, and are left out")
    layout = columns.layout(name for _, record in records for name in record)
    if layout is None:
        raise DataError(f"{path} has no rows. Add some under a header that names {columns}.")
    wanted = (*layout, *optional)
    extra = [name for _, record in records for name in record] if others else []
    table: dict[str, list[str]] = {name: [] for name in (*wanted, *extra)}
    for line, record in records:
        for name, cells in table.items():
            cell = record.get(name, "")
            if cell is None:
                raise fault(path, line, f"{name} holds a formula or a broken value. Replace it with text.")
            try:
                cells.append(as_seen(name, cell, name in layout, max_chars if name in wanted else None))
            except ValueError as error:
                raise fault(path, line, str(error)) from None
    rows = pd.DataFrame(table).rename(columns={"line": "line_"}).assign(line=[line for line, _ in records])
    for name in dict.fromkeys(wanted):
        if max_chars:  # the cells are sentences or words
            broken, nested = rows[name].str.contains("\n"), rows[name].str.match(r'\[*\{"|\[+"')
            warn(path, rows["line"][broken], "hold a line break, as when a stray quote joins two rows")
            warn(path, rows["line"][nested], f"have a list or an object as their {name}, which is read as JSON text")
        if name not in _ALWAYS_TEXT and not any(name in each for each in layouts):
            missing = rows[name].str.casefold().isin({*_MISSING, "nan"} - {"none"} if name in levels else _MISSING)
            warn(path, rows["line"][missing], f"have NA or none as their {name}, which is read as empty")
            rows.loc[missing, name] = ""
    return rows


def as_seen(name: str, cell: str, required: bool = True, max_chars: int | None = MAX_SENTENCE_CHARS) -> str:
    """Check a cell, and remove what a tokenizer sees but a person does not: no-break spaces and decomposed accents."""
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
    """Give labels that differ only in case or spacing, such as two spellings of a group, the first one's spelling."""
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
