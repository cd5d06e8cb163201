"""Progress bars with the time left."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    """A class of its own, since the bars of libraries are hidden."""

    def refresh(self, nolock: bool = False, lock_args: Any = None) -> None:
        """After a log line, tqdm redraws every bar with `nolock`. It would never clear one that was not yet due."""
        if not nolock or self.last_print_t >= self.start_t + self.delay:
            super().refresh(nolock, lock_args)


def progress(label: str, items: Iterable[Any] | None = None, *, unit: str, total: int | None = None) -> tqdm:
    """A bar that short work never shows. In a job's log file it is redrawn only twice a minute."""
    terminal = sys.stderr.isatty()
    return _Bar(
        items,
        desc=label,
        total=total,
        unit=f" {unit}",
        leave=False,
        position=None if terminal else 0,  # a bar below another moves the cursor with escape codes
        delay=1 if terminal else 10,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        smoothing=0.1,
    )
