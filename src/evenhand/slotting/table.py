"""Reads a file of raw texts, and writes the templates file."""

import json
from pathlib import Path

import pandas as pd

from evenhand.data.slots import slot_key
from evenhand.data.table import read_table
from evenhand.data.templates import OPTIONAL, REVIEW
from evenhand.errors import ConfigError, DataError
from evenhand.slotting.draft import Draft
from evenhand.support.conversation import turns_of
from evenhand.support.files import write_text

CHANGES = "slot_changes"
# A templates file gives these columns a meaning. Only `query` has the same one in a file of raw texts.
_RESERVED = {slot_key(name) for name in ("template", CHANGES, *OPTIONAL)} - {"query"}


def check_target(source: Path, target: Path, overwrite: bool) -> None:
    if target.suffix.lower() not in (".csv", ".jsonl") or target.is_dir():
        raise ConfigError(f"{target} cannot hold the templates. Name a file that ends in .csv or .jsonl.")
    if target.exists() and source.exists() and target.samefile(source):
        raise ConfigError(f"{target} is the file of texts itself. Name another file for the templates.")
    if target.exists() and not overwrite:
        raise ConfigError(f"{target} exists, and may hold your corrections. Name another file, or add --overwrite.")


def read_texts(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table, whose first column has the texts or chats, and the new name of each column that had to be renamed."""
    # A plain list is read into the first layout. A table that has both columns is one of chats.
    rows = read_table(path, [("text",), ("messages",)], max_chars=None, others=True)
    if "messages" in rows and rows["messages"].str.startswith("[").all():
        rows.insert(0, "messages", rows.pop("messages"))
    renamed: dict[str, str] = {}
    for name in rows.columns[1:]:
        if slot_key(name) in {*_RESERVED, "messages"}:
            renamed[name] = f"own_{name}"
            while renamed[name] in rows:
                renamed[name] = f"own_{renamed[name]}"
    return rows.rename(columns=renamed), renamed


def name_column(path: Path, rows: pd.DataFrame, asked: str | None) -> str | None:
    found = next((name for name in rows.columns[1:] if slot_key(name) == slot_key(asked or "name")), None)
    if asked and not found:
        raise DataError(f"{path} has no column {asked}. Correct --name-column, or leave it out to use a tagger.")
    return found


def write_templates(path: Path, rows: pd.DataFrame, drafts: list[Draft]) -> None:
    column = "messages" if rows.columns[0] == "messages" else "template"
    records = [
        {
            column: [{"role": role, "content": said} for role, said in turns_of(draft.template())] or draft.template(),
            REVIEW: "; ".join(f"{reason} ({words})" if words else reason for reason, words in draft.flags.items()),
            CHANGES: "; ".join(draft.changes()),
            **others,
        }
        for draft, others in zip(drafts, _other_cells(rows), strict=True)
    ]
    if path.suffix.lower() == ".jsonl":
        write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    else:  # with the mark by which spreadsheets know UTF-8
        table = pd.DataFrame(records).map(_cell).rename(columns=_cell)
        write_text(path, "\ufeff" + table.to_csv(index=False, lineterminator="\n"))


def _other_cells(rows: pd.DataFrame) -> list[dict[object, str]]:
    table = rows.iloc[:, 1:].rename(columns={"line": "", "line_": "line"})
    return [{name: cell for name, cell in row.items() if name} for row in table.to_dict("records")]


def _cell(value: object) -> str:
    """A leading space keeps a spreadsheet from running text as a formula, and the table reader removes it."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f" {text}" if text.startswith(("=", "+", "-", "@")) else text
