"""Files and folders that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.errors import StorageError

UNFINISHED = ".unfinished"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a sibling path to write a file or a folder to, which replaces `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if draft.is_dir():
            remove(path)
        draft.replace(path)
    except Exception as error:
        # safetensors reports a full disk with an exception of its own.
        if isinstance(error, OSError) or "os error" in str(error):
            reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
            raise StorageError(f"Cannot write {path}: {reason}. Free some space or choose another folder.") from error
        raise
    finally:
        remove(draft)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    elif path.exists():
        path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_parquet(path: Path, table: pd.DataFrame) -> None:
    with atomic(path) as draft:
        table.to_parquet(draft, index=False)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table for people. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    inert = table.map(_inert).rename(columns=_inert)
    write_text(path, inert.to_csv(index=False, lineterminator="\n"))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
