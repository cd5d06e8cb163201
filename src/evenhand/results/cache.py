"""Costly results, stored under a hash of all that decides them, and shared safely between jobs.

An entry is the folder KIND/KEY with a manifest of its files' hashes. Whoever reads, writes or evicts an entry holds
the operating system's lock on its key, which dies with its holder. Readers share that lock. The cache's folder
may also hold a user's own files, so nothing counts as an entry only because of where it lies.
"""

import fcntl
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evenhand.errors import StorageError
from evenhand.results.warned import TERMINAL_ONLY, collecting, repeat
from evenhand.support.files import UNFINISHED, atomic, remove
from evenhand.support.hashing import checksum

log = logging.getLogger(__name__)
MANIFEST = "manifest.json"
SCRATCH = "scratch"
_WARNINGS = "warnings.json"
_HASH = re.compile(r"[0-9a-f]{32}")
_DRAFT = re.compile(rf"\.(?P<key>.+)\.[0-9a-f]{{8}}{re.escape(UNFINISHED)}")
# The order of eviction: large and quick to remake first, and the rows behind figures last.
KINDS = ("weights", "statistics", SCRATCH, "runs", "tables", "stages", "items")


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    size: int
    used: float


class Cache:
    def __init__(self, root: Path, limit_bytes: float, modules: Iterable[str] = ()) -> None:
        """Warnings that evenhand or one of `modules` logs while it computes tables are stored with them."""
        self.root = root
        self.limit_bytes = limit_bytes
        self.modules = tuple(modules)

    def check(self) -> None:
        """Refuse a folder that cannot be written to."""
        existing = [self.root / kind for kind in KINDS if os.path.lexists(self.root / kind)]
        for folder in (self.root / "locks", *existing):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
            except OSError as error:
                raise StorageError(
                    f"Cannot use the cache {self.root}: {error.strerror} ({folder}). Set cache_dir."
                ) from error

    @contextmanager
    def locked(self, key: str) -> Iterator[Path]:
        """Hold the key, and yield a scratch folder for partial work, which lasts until the block succeeds."""
        with self._holding(key, fcntl.LOCK_EX):
            yield self.root / SCRATCH / key
            remove(self.root / SCRATCH / key)

    @contextmanager
    def provided(self, key: str, kinds: Sequence[str], make: Callable[[Path], object]) -> Iterator[list[Path] | None]:
        """Yield the key's entries of these kinds, which other jobs may read meanwhile.

        If one is lacking, `make(scratch folder)` must store them, and None is yielded.
        """
        for mode in (fcntl.LOCK_SH, fcntl.LOCK_EX):
            with self._holding(key, mode):
                found = list(filter(None, (self.find(kind, key, quiet=mode == fcntl.LOCK_SH) for kind in kinds)))
                if len(found) == len(kinds):
                    yield found
                    return
                if mode == fcntl.LOCK_EX:
                    make(self.root / SCRATCH / key)
                    remove(self.root / SCRATCH / key)
                    yield None

    @contextmanager
    def _holding(self, key: str, mode: int) -> Iterator[None]:
        with ExitStack() as held:
            try:
                (self.root / "locks").mkdir(parents=True, exist_ok=True)
                file = held.enter_context((self.root / "locks" / key).open("a+"))  # closing it releases the lock
                try:
                    fcntl.flock(file, mode | fcntl.LOCK_NB)
                except BlockingIOError:
                    if mode & fcntl.LOCK_NB:
                        raise
                    log.info("Waiting for another job that is computing the same step.")
                    fcntl.flock(file, mode)
            except OSError as error:
                raise StorageError(f"Cannot use the cache {self.root}: {error.strerror}. Set cache_dir.") from error
            yield

    def find(self, kind: str, key: str, quiet: bool = False) -> Path | None:
        """The entry's folder, if it is there and undamaged."""
        folder = self.root / kind / key
        if not folder.exists():
            return None
        with suppress(OSError, ValueError):
            if json.loads((folder / MANIFEST).read_bytes()) == _hashes(folder):
                with suppress(PermissionError):  # another user's entry
                    os.utime(folder)
                return folder
        if not quiet:
            log.warning("The cache entry %s is damaged and will be rebuilt.", folder, extra=TERMINAL_ONLY)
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
        """Named tables from the cache or from `compute(scratch folder)`. Both ways give the same types and warnings."""

        def make(scratch: Path) -> None:
            with collecting(self.modules) as warnings:
                tables = compute(scratch)
            self.store(kind, key, lambda draft: write_tables(tables, draft, warnings))

        with self.provided(key, [kind], make) as found:
            repeat(read_warnings(found[0]) if found else [])
            return read_tables(self.root / kind / key)

    def entries(self) -> list[Entry]:
        found = []
        for kind in KINDS:
            for path in (self.root / kind).glob("*"):
                with suppress(OSError, ValueError):  # it has no manifest, or another job was quicker to evict it
                    if self._wrote(kind, path):
                        size = sum(file.stat().st_size for file in _files(path))
                        found.append(Entry(kind, path, size, path.stat().st_mtime))
        return found

    def _wrote(self, kind: str, path: Path) -> bool:
        """Whether the folder, with all that is in it, is provably this cache's."""
        if path.is_symlink() or not path.is_dir():
            return False
        locked = (self.root / "locks" / _key(path)).is_file()
        if _DRAFT.fullmatch(path.name):
            return locked
        if kind == SCRATCH:
            return locked and bool(_HASH.fullmatch(path.name))
        listed = json.loads((path / MANIFEST).read_bytes())
        return (
            isinstance(listed, dict)
            and (locked or bool(listed))
            and all(_HASH.fullmatch(str(content)) for content in listed.values())
            and all(str(file.relative_to(path)) in (MANIFEST, *listed) for file in _files(path))
        )

    def prune(self, limit_bytes: float | None = None, kinds: Sequence[str] = KINDS) -> list[Entry]:
        """Evict, kind by kind and least recently used first, until the rest fits. Entries in use stay."""
        entries = sorted(self.entries(), key=lambda entry: (KINDS.index(entry.kind), entry.used))
        excess = sum(entry.size for entry in entries) - (self.limit_bytes if limit_bytes is None else limit_bytes)
        evicted = []
        for entry in (entry for entry in entries if entry.kind in kinds):
            if excess <= 0:
                break
            with suppress(OSError, StorageError), self._holding(_key(entry.path), fcntl.LOCK_EX | fcntl.LOCK_NB):
                remove(entry.path)
                excess -= entry.size
                evicted.append(entry)
        return evicted


def write_tables(tables: dict[str, pd.DataFrame], folder: Path, warnings: Sequence[str] = ()) -> None:
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    if warnings:
        (folder / _WARNINGS).write_text(json.dumps(warnings))


def read_warnings(folder: Path) -> list[str]:
    return list(json.loads((folder / _WARNINGS).read_bytes())) if (folder / _WARNINGS).exists() else []


def read_tables(folder: Path) -> dict[str, pd.DataFrame]:
    return {file.stem: pd.read_parquet(file) for file in sorted(folder.glob("*.parquet"))}


def _key(entry: Path) -> str:
    return draft["key"] if (draft := _DRAFT.fullmatch(entry.name)) else entry.name


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _hashes(folder: Path) -> dict[str, str]:
    return {str(file.relative_to(folder)): checksum(file) for file in _files(folder) if file.name != MANIFEST}
