"""Seconds and peak memory of each step."""

import logging
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from evenhand.results.record import StepRecord

log = logging.getLogger(__name__)


class Meter:
    def __init__(self, steps: list[StepRecord]) -> None:
        self.steps = steps

    @contextmanager
    def step(self, name: str) -> Iterator[Callable[[], None]]:
        """Yields a function to call if the step has to be computed, and does not come from the cache."""
        record = StepRecord(name=name, seconds=0, peak_memory_mb=0, cached=True)

        def computing() -> None:
            record.cached = False
            log.info("%s ...", name)

        _reset_peak()
        start = time.perf_counter()
        yield computing
        record.seconds, record.peak_memory_mb = round(time.perf_counter() - start, 2), round(_peak() / 1e6)
        log.info("%s: %s", name, "from the cache" if record.cached else f"{record.seconds:.0f} s")
        if earlier := next((each for each in self.steps if each.name == name), None):  # see `fail_fast`
            earlier.seconds = round(earlier.seconds + record.seconds, 2)
        else:
            self.steps.append(record)


def _cuda() -> Any:
    """torch's module for GPUs, if this process uses any. A run that needs no torch must not import it here."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None


def _reset_peak() -> None:
    cuda = _cuda()
    for gpu in range(cuda.device_count() if cuda else 0):
        cuda.reset_peak_memory_stats(gpu)
    with suppress(OSError):  # only Linux can; elsewhere the peak is that of the process so far
        Path("/proc/self/clear_refs").write_text("5")


def _peak() -> int:
    """Bytes on the GPUs in use, or else in main memory."""
    if (cuda := _cuda()) and (on_gpus := sum(map(cuda.max_memory_allocated, range(cuda.device_count())))):
        return int(on_gpus)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
