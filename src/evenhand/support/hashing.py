"""Stable hashes of values, and the seeds and subsamples that derive from them."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash


def digest(*values: Any) -> str:
    """Hash JSON-like values, dataclasses and tables by their content, alike on every machine."""
    text = json.dumps(values, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum(path: Path) -> str:
    """Finds damage in a file, and is quick enough for weights."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def derive_seed(*values: Any) -> int:
    """A seed of its own for each use, so that adding one use changes no other."""
    return int(digest(*values)[:8], 16)


def subsample(items: pd.DataFrame, limit: int | None) -> pd.DataFrame:
    """Keep `limit` rows, in their order, chosen by `id` alone. A larger limit keeps all that a smaller one does."""
    if limit is None or limit >= len(items):
        return items
    ranks = np.argsort([digest(str(item)) for item in items["id"]], kind="stable")
    return items.iloc[np.sort(ranks[:limit])].reset_index(drop=True)


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    if isinstance(value, pd.Series | np.ndarray | np.generic):
        return value.tolist()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    if isinstance(value, set | frozenset):
        return sorted(value)
    if value is pd.NA:
        return None
    raise TypeError(f"A {type(value).__name__} has no stable hash. Use text, numbers, lists, dataclasses or tables.")


def files_stamp(files: Iterable[Path]) -> str:
    """Changes whenever one of the files does, and reads none of them."""
    stats = sorted((file, file.stat()) for file in files if file.is_file())
    return digest([(str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats])
