"""A report's folder. It lists the files that it wrote, and replaces no others."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from evenhand.errors import StorageError
from evenhand.support.files import remove, write_bytes, write_csv, write_json, write_text

PAGE = "report.html"
MANIFEST = ".evenhand-report.json"

Content: TypeAlias = str | bytes | pd.DataFrame


def write_files(out: Path, files: Mapping[str, Content]) -> None:
    """`files` is keyed by the path below `out`."""
    earlier = _earlier(out)
    for name in files:
        if name not in earlier and (out / name).exists():
            raise StorageError(f"{out / name} is not from an earlier such report. Choose another folder with --out.")
    write_json(out / MANIFEST, sorted(earlier | set(files)))  # first, so that a killed report can be written again
    for name, content in files.items():
        if isinstance(content, pd.DataFrame):
            write_csv(out / name, content)
        elif isinstance(content, str):
            write_text(out / name, content)
        else:
            write_bytes(out / name, content)
    for path in [*out.glob("tables/*"), *out.glob("plots/*")]:
        if (name := path.relative_to(out).as_posix()) in earlier and name not in files:
            remove(path)
    write_json(out / MANIFEST, sorted(files))


def _earlier(out: Path) -> set[str]:
    if out.exists() and not out.is_dir():
        raise StorageError(f"{out} is a file. Choose a folder with --out.")
    try:
        return set(json.loads((out / MANIFEST).read_bytes()))
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, TypeError) as error:
        raise StorageError(f"Cannot read {out / MANIFEST}. Choose another folder with --out.") from error
