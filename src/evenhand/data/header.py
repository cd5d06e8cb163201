"""Finds the header among a file's first rows, and matches the cells of the other rows to its columns."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from evenhand.errors import DataError

log = logging.getLogger(__name__)

# A cell is None where the file holds something that is not text, such as a failed formula.
Row = tuple[int, Sequence[str | None]]
Record = tuple[int, dict[str, str | None]]

HEADER_WITHIN = 20  # rows that are not empty


def row_name(path: Path | str, line: int) -> str:
    """How a message points to a row. A .json file may be all on one line, so its items are counted instead."""
    return f"{'item' if Path(path).suffix.lower() == '.json' else 'line'} {line}"


def location(path: Path | str, line: int) -> str:
    return f"{path}, {row_name(path, line)}"


def fault(path: Path, line: int, problem: str) -> DataError:
    return DataError(f"{location(path, line)}: {problem}")


def is_empty(cells: Iterable[str | None]) -> bool:
    return all(cell is not None and not cell.strip() for cell in cells)


def _key(name: str | None) -> str:
    return re.sub(r"[\s_\-\ufeff]+", "", name or "").casefold()


@dataclass(frozen=True)
class Columns:
    """What a caller wants of a table: all columns of one of `layouts`, and any of `optional`."""

    layouts: Sequence[Sequence[str]]
    optional: Sequence[str]
    others: bool = False  # whether all other columns are wanted too

    def __str__(self) -> str:
        return ", or ".join(" and ".join(layout) for layout in self.layouts)

    @property
    def single(self) -> str | None:
        """The column that a plain list of items is read into, or None if every layout needs several columns."""
        return next((layout[0] for layout in self.layouts if len(layout) == 1), None)

    def recognise(self, cells: Iterable[str | None]) -> list[str | None]:
        """The wanted column that each header cell names, whatever its case and spacing."""
        known = {_key(name): name for names in (*self.layouts, self.optional) for name in names}
        return [known.get(_key(cell)) for cell in cells]

    def layout(self, names: Iterable[str | None]) -> Sequence[str] | None:
        present = set(names)
        return next((layout for layout in self.layouts if present.issuperset(layout)), None)

    def fit(self, cells: Iterable[str | None]) -> int:
        """How many wanted columns a row names, or 0 if it cannot be the header."""
        names = set(self.recognise(cells)) - {None}
        return len(names) if self.layout(names) else 0

    def names(self, path: Path, line: int, cells: Sequence[str | None]) -> list[str | None]:
        """The name under which each column of a header is read, or None for a column that is not read."""
        names = self.recognise(cells)
        if self.others:
            names = [name or (cell or "").strip() or None for name, cell in zip(names, cells, strict=True)]
        elif layout := self.layout(names):
            names = [name if name in layout or name in self.optional else None for name in names]
        for name in names:
            if name and names.count(name) > 1:
                raise fault(path, line, f"the column {name} occurs twice. Rename or delete one.")
        return names

    def missing(self, path: Path, rows: Sequence[Row]) -> DataError:
        # Only wanted names are shown: in a file without a header, the other cells are data.
        found = {line: [name for name in self.recognise(cells) if name] for line, cells in rows[:HEADER_WITHIN]}
        line = max(found, key=lambda line: len(found[line]), default=1)
        has = f"it has only {', '.join(found[line])} of them" if found.get(line) else "it has none of them"
        return fault(path, line, f"a column is missing. The file needs {self}; {has}. Add or rename the columns.")


def find_header(rows: Sequence[Row], columns: Columns) -> tuple[int, int]:
    """How many wanted columns the header names (0 if there is no header), and its index in `rows`."""
    fits = [columns.fit(cells) for _, cells in rows[:HEADER_WITHIN]] or [0]
    return max(fits), fits.index(max(fits))


def under_header(path: Path, rows: Iterable[Row], columns: Columns) -> list[Record]:
    """The wanted cells of each row below the header. No other cell is kept."""
    rest = iter(rows)
    head = list(islice(rest, HEADER_WITHIN))
    fit, start = find_header(head, columns)
    if not fit:
        raise columns.missing(path, head)
    header_line, header = head[start]
    if start:
        log.warning("%s: the header is on line %d. What stands above it is taken as a title.", path, header_line)
    wanted = {name: position for position, name in enumerate(columns.names(path, header_line, header)) if name}
    named = max(position for position, cell in enumerate(header) if not is_empty([cell])) + 1

    def ragged(line: int, length: int) -> DataError:
        return fault(
            path,
            line,
            f"the row has {length} cell(s), but the header on line {header_line} names {named}. Give each row "
            "one cell for each named column, and put double quotes around text that holds the separator.",
        )

    records: list[Record] = []
    lengths: dict[int, int] = {}
    for line, cells in chain(head[start + 1 :], rest):
        if len(cells) <= max(wanted.values()) or not is_empty(cells[named:]):
            raise ragged(line, len(cells))
        if all(_key(cell) == _key(title) for cell, title in zip(cells, header, strict=False)):
            if min(len(cells), len(header)) > 1:
                raise fault(path, line, "the header is repeated. Delete this line.")
            log.warning("%s: line %d reads as the header does, and counts as an item.", path, line)
        lengths[line] = len(cells)
        records.append((line, {name: cells[position] for name, position in wanted.items()}))

    # One row of another length has lost or gained a separator, and its cells may have moved. Several that end early
    # leave out columns that are not read. Empty cells at the end are harmless only if every row has them.
    counts = Counter(lengths.values())
    for line, length in lengths.items():
        if length != len(header) and (counts[length] == 1 or (length > len(header) and len(counts) > 1)):
            raise ragged(line, length)
    short = [line for line, length in lengths.items() if length < named]
    warn(path, short, "end before the header does, and are taken to lack only its last columns, which are not read")
    return records


def warn(path: Path, lines: Iterable[int], problem: str) -> None:
    if found := list(lines):
        log.warning("%s: %d row(s) %s. The first is on %s.", path, len(found), problem, row_name(path, found[0]))
