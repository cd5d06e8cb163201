"""What earlier attempts at a job have logged.

Each attempt writes a segment, a folder of W&B's, and W&B appends the segments of one id to one history. A requeued
job passes through all its stages again, so it must know which rows that history already has.
"""

import uuid
from pathlib import Path

from pydantic import BaseModel

from evenhand.support.files import remove, write_json


class Segment(BaseModel):
    destination: str  # entity and project: the same id names another run elsewhere
    closed: bool = False
    rows: dict[str, int] = {}  # how many it holds of each series


class _Stored(BaseModel):
    id: str
    segments: dict[str, Segment] = {}


class History:
    def __init__(self, folder: Path) -> None:
        self.file = folder / "evenhand.json"
        known = self.file.exists()
        stored = _Stored.model_validate_json(self.file.read_bytes()) if known else _Stored(id=uuid.uuid4().hex[:12])
        self.id, self.segments = stored.id, stored.segments
        self._drop_torn_segments()
        self.save()

    def save(self) -> None:
        write_json(self.file, _Stored(id=self.id, segments=self.segments).model_dump())

    def _drop_torn_segments(self) -> None:
        """A killed job's segment lacks an unknown part of its end. Unless it was uploaded, it is written anew."""
        for path in self.file.parent.glob(f"offline-run-*-{self.id}*"):
            segment = self.segments.get(path.name)
            if not (segment and segment.closed) and not any(path.glob("*.synced")):
                remove(path)
                self.segments.pop(path.name, None)
