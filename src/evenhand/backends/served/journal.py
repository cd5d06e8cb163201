"""A file of a server's replies, from which a failed run resumes."""

import json
import logging
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from evenhand.backends.served.protocol import Reply, Request
from evenhand.support.hashing import digest

log = logging.getLogger(__name__)


class Journal:
    """Each line has a checksum, so a damaged file loses only the damaged lines."""

    def __init__(self, file: Path | None) -> None:
        self.file = file  # None if nothing is stored
        self._lock = threading.Lock()

    def read(self) -> list[tuple[Request, Reply]]:
        entries = []
        with suppress(OSError):
            for line in self.file.read_text("ascii", "replace").split("\n") if self.file else ():
                checksum, _, entry = line.partition(" ")
                if checksum == digest(entry):
                    with suppress(TypeError):  # written by a version whose replies had other fields
                        request, reply = json.loads(entry)
                        entries.append((Request(*request), Reply(**reply)))
        return entries

    def add(self, request: Request, reply: Reply) -> None:
        entry = json.dumps([request, asdict(reply)])
        self._write("a", f"\n{digest(entry)} {entry}")

    def clear(self) -> None:
        self._write("w", "")

    def _write(self, mode: str, text: str) -> None:
        if (path := self.file) is None:
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, path.open(mode, encoding="ascii") as file:
                file.write(text)
        except OSError as error:
            log.warning("The server's replies cannot be stored (%s), so a failed run would ask again.", error.strerror)
            self.file = None
