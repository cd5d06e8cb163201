"""Reads the rows of an Excel workbook's sheets, with each cell as a spreadsheet shows it."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import openpyxl
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.xml.constants import MAX_ROW

from evenhand.data.header import is_empty

SparseRow = tuple[int, dict[int, str | None]]  # a row's line, and its filled cells by column


def open_sheets(file: BinaryIO) -> dict[str, Iterator[SparseRow]]:
    """The rows of each sheet, by its title. They are read on demand, so `file` must stay open."""
    # openpyxl gives either the formulas or their stored results, so the workbook is opened twice.
    formulas = openpyxl.load_workbook(file, read_only=True, keep_links=False)
    results = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    results.read()
    members = {sheet.name: link.target for sheet, link in results.parser.find_sheets()}
    return {
        sheet.title: _unmerged(_rows(sheet, formulas[sheet.title]), results.archive.read(members[sheet.title]))
        for sheet in results.wb.worksheets
    }


def _rows(results: Any, formulas: Any) -> Iterator[SparseRow]:
    # The size that a sheet states may be wrong, and openpyxl would cut or pad every row to it.
    results.reset_dimensions()
    formulas.reset_dimensions()
    for line, (shown, written) in enumerate(zip(results.rows, formulas.values, strict=True), 1):
        if line > MAX_ROW:
            raise ValueError("more rows than a sheet can have")
        texts = {cell.column: _text(cell) for cell, entry in zip(shown, written, strict=True) if entry is not None}
        if filled := {column: text for column, text in texts.items() if not is_empty([text])}:
            yield line, filled


def _text(cell: Any) -> str | None:
    """None for an error such as #REF!, and for a formula that was never calculated."""
    if cell.data_type == "e" or (cell.data_type == "n" and cell.value is None):
        return None
    return "" if cell.value is None else str(cell.value)


def _unmerged(rows: Iterator[SparseRow], sheet_xml: bytes) -> Iterator[SparseRow]:
    """Repeat a merged cell in each row that it covers. In read-only mode, openpyxl does not report merged cells."""
    ranges = (range_boundaries(each.decode()) for each in re.findall(rb'mergeCell ref="(\w+:\w+)"', sheet_xml))
    last_lines = {(first, column): last for column, first, _, last in ranges}
    merged: dict[int, tuple[int, str | None]] = {}  # by column: the last line that a cell covers, and its text
    for line, cells in rows:
        merged |= {col: (last_lines[line, col], text) for col, text in cells.items() if (line, col) in last_lines}
        yield line, cells | {column: text for column, (last, text) in merged.items() if line <= last}
