"""A workbook's cells as a reader sees them."""

import re
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

from evenhand.data.header import Row, is_empty

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows that are not empty, by the title of their sheet."""
    import openpyxl  # slow to import

    sheets = {}
    # The formulas are read too, since one that was never calculated would pass for an empty cell.
    with (
        zipfile.ZipFile(path) as archive,
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
        closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
    ):
        for shown, typed in zip(values.worksheets, formulas.worksheets, strict=True):
            shown.reset_dimensions()  # some programs record too small a range
            typed.reset_dimensions()
            rows = (list(map(_cell, *pair)) for pair in zip(shown.rows, typed.rows, strict=True))
            if filled := {line: cells for line, cells in enumerate(rows, 1) if not is_empty(cells)}:
                width = max(map(len, filled.values()))
                filled = {line: cells + [""] * (width - len(cells)) for line, cells in filled.items()}
                _fill_merged(filled, archive.read(shown._worksheet_path))
                sheets[shown.title] = list[Row](filled.items())
    return sheets


def _cell(shown: Any, typed: Any) -> str | None:
    uncalculated = typed.data_type == "f" and shown.value is None and shown.data_type == "n"
    if uncalculated or shown.data_type == "e":
        return None
    return "" if shown.value is None else str(shown.value)


def _fill_merged(rows: dict[int, list[str | None]], xml: bytes) -> None:
    """A cell that is merged over several rows stands in each. openpyxl's quick mode does not tell of merges."""
    from openpyxl.utils import column_index_from_string

    for letters, first, last in _MERGED.findall(xml):
        top, column = rows.get(int(first), []), column_index_from_string(letters.decode()) - 1
        for line in range(int(first) + 1, int(last) + 1) if column < len(top) else ():
            if line in rows:
                rows[line][column] = top[column]
