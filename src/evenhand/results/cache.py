"""Costly results, stored under a hash of all that decides them, and shared safely between jobs.

An entry is the folder KIND/KEY with a manifest of its files' hashes. Whoever reads, writes or evicts an entry holds
the operating system's lock on its key, which dies with its holder.
"""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xxhash
from filelock import FileLock, Timeout

from evenhand.errors import StorageError
from evenhand.files import UNFINISHED, atomic, remove

log = logging.getLogger(__name__)
MANIFEST = "manifest.json"
SCRATCH = "scratch"
# The order of eviction: large and quick to remake first, and the rows behind figures last.
KINDS = ("weights", "statistics", SCRATCH, "tables", "stages", "items")


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int
    used: float


class Cache:
    def __init__(self, root: Path, limit_bytes: float) -> None:
        self.root = root
        self.limit_bytes = limit_bytes

    @contextmanager
    def locked(self, key: str) -> Iterator[Path]:
        """Hold the key, and yield a scratch folder for partial work, which lasts until the block succeeds."""
        scratch = self.root / SCRATCH / key
        lock = self._lock(key)
        try:
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Waiting for another job that is computing the same step.")
                lock.acquire()
        except OSError as error:
            raise StorageError(f"Cannot use the cache {self.root}: {error.strerror}. Set cache_dir.") from error
        try:
            yield scratch
            remove(scratch)
        finally:
            lock.release()

    def find(self, kind: str, key: str) -> Path | None:
        """The entry's folder, if it is there and undamaged."""
        folder = self.root / kind / key
        if not folder.exists():
            return None
        with suppress(OSError, ValueError):
            if json.loads((folder / MANIFEST).read_bytes()) == _hashes(folder):
                with suppress(PermissionError):  # another user's entry
                    os.utime(folder)
                return folder
        log.warning("The cache entry %s is damaged and will be rebuilt.", folder)
        return None

    def store(self, kind: str, key: str, write: Callable[[Path], object]) -> Path:
        folder = self.root / kind / key
        for leftover in folder.parent.glob(f".{key}.*{UNFINISHED}"):  # of a killed job
            remove(leftover)
        with atomic(folder) as draft:
            draft.mkdir()
            write(draft)
            (draft / MANIFEST).write_text(json.dumps(_hashes(draft)))
        return folder

    def discard(self, kind: str, key: str) -> None:
        remove(self.root / kind / key)

    def tables(
        self, kind: str, key: str, compute: Callable[[Path], dict[str, pd.DataFrame]]
    ) -> dict[str, pd.DataFrame]:
        """Named tables from the cache, or from `compute(scratch folder)`. Both ways give the same types."""
        with self.locked(key) as scratch:
            folder = self.find(kind, key)
            if folder is None:
                tables = compute(scratch)
                folder = self.store(kind, key, lambda draft: write_tables(tables, draft))
            return read_tables(folder)

    def entries(self) -> list[Entry]:
        found = []
        for kind in KINDS:
            for path in (self.root / kind).glob("*"):
                with suppress(FileNotFoundError):  # another job was quicker
                    size = sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
                    found.append(Entry(kind, path, size, path.stat().st_mtime))
        return found

    def prune(self, limit_bytes: float | None = None, kinds: Sequence[str] = KINDS) -> list[Entry]:
        """Evict, kind by kind and least recently used first, until the rest fits. Entries in use stay."""
        entries = sorted(self.entries(), key=lambda entry: (KINDS.index(entry.kind), entry.used))
        excess = sum(entry.size for entry in entries) - (self.limit_bytes if limit_bytes is None else limit_bytes)
        evicted = []
        for entry in (entry for entry in entries if entry.kind in kinds):
            if excess <= 0:
                break
            key = entry.path.name.lstrip(".").partition(".")[0]
            with suppress(Timeout), self._lock(key).acquire(blocking=False):
                remove(entry.path)
                excess -= entry.size
                evicted.append(entry)
        return evicted

    def _lock(self, key: str) -> FileLock:
        return FileLock(self.root / "locks" / key)


def write_tables(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {file.stem: pd.read_parquet(file) for file in sorted(folder.glob("*.parquet"))}


def _hashes(folder: Path) -> dict[str, str]:
    hashes = {}
    for path in folder.rglob("*"):
        if path.is_file() and path.name != MANIFEST:
            content = xxhash.xxh3_128()
            with path.open("rb") as file:
                while block := file.read(1 << 24):
                    content.update(block)
            hashes[str(path.relative_to(folder))] = content.hexdigest()
    return hashes
