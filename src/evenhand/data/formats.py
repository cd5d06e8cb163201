"""One parser for each kind of file. Each returns the wanted cells of every row, with the row's line number."""

import csv
import io
import json
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, BinaryIO

import regex

from evenhand.data.header import HEADER_WITHIN, Columns, Record, Row, fault, find_header, is_empty, under_header
from evenhand.errors import DataError
from evenhand.support.words import UNSPACED

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 200_000_000
TITLE_LINES = 3  # at most, above the header of a plain list
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
# What the zip, XML and workbook libraries raise for a damaged file.
_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError)
_MISSHAPEN = (LookupError, ValueError, TypeError, AttributeError, OverflowError)


class _JsonObject(dict[str, Any]):
    """A dict that also keeps its pairs as they were written, so that a repeated key can be refused."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


class _StrayQuoteError(DataError):
    pass


def _text(path: Path) -> str:
    advice = "the text is not UTF-8. Save the file as UTF-8 (in a spreadsheet, as CSV UTF-8 or .xlsx)."
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise fault(path, error.object.count(b"\n", 0, error.start) + 1, advice) from None
    if "\0" in text:
        raise fault(path, text.count("\n", 0, text.index("\0")) + 1, f"there is a NUL byte, so {advice}")
    if not text.strip():
        raise DataError(f"{path} is empty. Add rows, or choose another file.")
    return text


def _filled_lines(text: str) -> list[tuple[int, str]]:
    return [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def _split(path: Path, text: str, separator: str, strict: bool) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)  # a cell may be a whole document
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if not is_empty(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise _StrayQuoteError(
            f"{path}, line {line}: a double quote is not closed at the end of its cell. "
            "Put double quotes around the whole cell, and write each one inside it twice."
        ) from None


def read_delimited(path: Path, columns: Columns) -> list[Record]:
    """Read a CSV or TSV file. Its separator is the one that splits an early row into the wanted column names."""
    text = _text(path)

    def header_score(separator: str) -> tuple[int, int]:
        rows = list(islice(_split(path, text, separator, strict=False), HEADER_WITHIN))
        named = max((sum(map(bool, columns.recognise(cells))) for _, cells in rows), default=0)
        return find_header(rows, columns)[0], named

    separator = max(",;\t|" if path.suffix.lower() == ".csv" else "\t,;|", key=header_score)
    try:
        return under_header(path, _split(path, text, separator, strict=True), columns)
    except _StrayQuoteError:
        if separator == "\t" and (records := _without_quoting(path, text, columns)):
            return records
        raise


def _without_quoting(path: Path, text: str, columns: Columns) -> list[Record]:
    """Read a tab-separated file whose quotes are plain text. Returns nothing if a wanted cell starts with a quote."""
    rows = [(number, line.split("\t")) for number, line in _filled_lines(text)]
    if len({len(cells) for _, cells in rows}) == 1:
        with suppress(DataError):
            records = under_header(path, rows, columns)
            if not any(str(cell).lstrip().startswith('"') for _, record in records for cell in record.values()):
                return records
    return []


def read_lines(path: Path, columns: Columns) -> Iterable[Record]:
    """One item a line, unless the file opens with a header: spreadsheets save tables as .txt too."""
    text = _text(path)
    lines = _filled_lines(text)
    if columns.single is None or any(_is_header(line, columns) for _, line in lines[:HEADER_WITHIN]):
        return read_delimited(path, columns)
    rows: list[Row] = _quoted_cells(path, text) or [(number, [_unquoted(line)]) for number, line in lines]
    if quoted := [number for number, (line,) in rows if _QUOTED.fullmatch(str(line).strip())]:
        log.warning("%s: the quotes around %d line(s) count as text. The first is %d.", path, len(quoted), quoted[0])
    if columns.fit(rows[0][1]):
        return under_header(path, rows, columns)
    advice = f"Put a header that names {columns} on the first line."
    if _is_table([str(line).strip() for _, (line,) in rows]):
        raise fault(path, lines[0][0], f"this looks like a table without a header. {advice}")
    for number, cells in rows[: 1 + TITLE_LINES]:
        if columns.fit(cells):
            raise fault(path, number, f"this may be a header below a title, or an item. Delete any title. {advice}")
    return ((number, {columns.single: line}) for number, (line,) in rows)


def _quoted_cells(path: Path, text: str) -> list[Row]:
    """The rows, if the text is one column as a spreadsheet saves it, with quotes around cells of several lines."""
    if re.search(r'^"[^"\n]*+(?:""[^"\n]*+)*+$', text, re.MULTILINE):
        with suppress(_StrayQuoteError):
            rows = list(_split(path, text, "\t", strict=True))
            return rows if all(len(cells) == 1 for _, cells in rows) else []
    return []


def _unquoted(line: str) -> str:
    """Remove the quotes that a spreadsheet added. Doubled quotes inside the line are the only sign that it did."""
    found = _QUOTED.fullmatch(line.strip())
    return found[1].replace('""', '"') if found and '""' in found[1] else line


def _is_table(lines: list[str]) -> bool:
    """Whether all lines below any title have tabs, or the same number of another separator."""
    # A comma before a space or inside a number is prose. In sentences, so is "; ", and a comma in Chinese or Japanese.
    firsts = [next((line for line in lines[: 1 + TITLE_LINES] if mark in line), "") for mark in ";,"]
    semicolon, comma = (re.search(r"[.!?。！？{]", line) for line in firsts)
    unspaced = rf"|(?<=(?:{UNSPACED}|\}}),)(?:{UNSPACED}|\{{)" if comma else ""
    for separator in ("\t", r";(?! )" if semicolon else ";", r"\|", rf",(?! |(?<=\d,)\d{unspaced})"):
        counts = list(dropwhile(lambda count: not count, (len(regex.findall(separator, line)) for line in lines)))
        titles = len(lines) - len(counts)
        alike = all(counts) if separator == "\t" else len(counts) > 1 and len(set(counts)) == 1
        if alike and titles <= min(TITLE_LINES, len(counts) - 1):
            return True
    return False


def _is_header(line: str, columns: Columns) -> bool:
    cells = [cell.strip('" ') for cell in re.split(r"[\t,;|]", line)]
    # Prose can hold one column's name between commas, as in "sound, text, and moving pictures".
    prose = re.search(r"[,;] ", line) and any(" " in cell for cell in cells)
    return len(cells) > 1 and columns.fit(cells) > (1 if prose else 0)


def read_json(path: Path, columns: Columns) -> Iterator[Record]:
    """One array of objects, or one object on each line. If a single column is enough, an item may be a string."""
    text = _text(path)
    if text.lstrip().startswith("["):
        items = list(enumerate(_parsed(path, text), 1))
    else:
        items = [(number, _parsed(path, line, number)) for number, line in _filled_lines(text)]
    for number, item in items:
        if isinstance(item, str) and columns.single:
            if item.strip():
                yield number, {columns.single: _json_cell(item)}
        elif isinstance(item, _JsonObject):
            names = columns.names(path, number, [key for key, _ in item.pairs])
            cells = [_json_cell(value) for _, value in item.pairs]
            if is_empty(cells):
                continue
            if not columns.layout(names):
                raise columns.missing(path, [(number, names)])
            yield number, {name: cell for name, cell in zip(names, cells, strict=True) if name}
        else:
            raise fault(path, number, f"this item is not an object. Write each as an object with {columns}.")


def _parsed(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_JsonObject, parse_constant=lambda _: None)  # NaN is an empty cell
    except json.JSONDecodeError as error:
        raise DataError(
            f"{path}, line {first_line + error.lineno - 1}: invalid JSON at column {error.colno} ({error.msg}). "
            "The file must hold one array, or one object on each line."
        ) from None
    except (RecursionError, ValueError):
        raise DataError(f"{path} is nested too deeply, or holds an overlong number. Simplify the JSON.") from None


def _json_cell(value: Any) -> str | None:
    """A list or an object becomes its JSON text. None stands for text with a NUL or half of a character."""
    if value is None:
        return ""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value)
    return None if re.search(r"[\0\ud800-\udfff]", text) else text


def read_workbook(path: Path, columns: Columns) -> list[Record]:
    try:
        with path.open("rb") as file:
            check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
            records = under_header(path, _sheet_with_columns(path, file, columns), columns)
    except _DAMAGED + _MISSHAPEN as error:
        raise DataError(f"{path} is not a readable workbook. Save it again as .xlsx, without a password.") from error
    # A workbook stores a text once, however many cells show it.
    check_size(path, sum(len(cell or "") for _, record in records for cell in record.values()))
    return records


def _sheet_with_columns(path: Path, file: BinaryIO, columns: Columns) -> Iterator[Row]:
    """The rows of the one sheet that has the columns. Of the other sheets, only the first rows are read."""
    from evenhand.data.workbook import open_sheets  # openpyxl is slow to import

    sheets = open_sheets(file)
    heads = {title: head for title, rows in sheets.items() if (head := list(islice(rows, HEADER_WITHIN)))}
    if not heads:
        raise DataError(f"{path} is empty. Add rows, or choose another file.")
    titles = [title for title, head in heads.items() if any(columns.fit(cells.values()) for _, cells in head)]
    if len(titles) > 1:
        raise DataError(f"{path} has the columns on several sheets ({', '.join(titles)}). Put all rows on one.")
    if not titles:
        raise columns.missing(path, [(line, list(cells.values())) for line, cells in next(iter(heads.values()))])
    [title] = titles
    if len(heads) > 1:
        log.warning("%s: only the sheet %s is read, as no other has %s.", path, title, columns)
    header = max((cells for _, cells in heads[title]), key=lambda cells: columns.fit(cells.values()))
    for line, cells in chain(heads[title], sheets[title]):
        yield line, [cells.get(column, "") for column in sorted(header)]


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise DataError(f"{path} holds {size:,} bytes, over the limit of {MAX_FILE_BYTES:,}. Use a part of it.")


PARSERS: dict[str, Callable[[Path, Columns], Iterable[Record]]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".xlsx": read_workbook,
    ".txt": read_lines,
    "": read_lines,
}
