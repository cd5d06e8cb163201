"""Collects logged warnings, so that they reach `run.json` and the report as well as the terminal."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from evenhand.errors import printable

log = logging.getLogger(__name__)
# The `extra` of a warning that says how a job ran, and nothing of its figures.
TERMINAL_ONLY = {"terminal_only": True}
_PACKAGE = "evenhand"


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.thread = threading.get_ident()
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), ()  # for the handlers that follow, too
        # Python prints a warning that finds no handler, and this handler must not silence it.
        handlers = _handlers(record.name)
        if handlers[:1] == [self] and logging.lastResort and all(isinstance(each, _Collector) for each in handlers):
            logging.lastResort.handle(record)
        message = record.getMessage()
        if record.thread == self.thread and not hasattr(record, "terminal_only") and message not in self.messages:
            self.messages.append(message)


def _handlers(name: str) -> list[logging.Handler]:
    found: list[logging.Handler] = []
    logger: logging.Logger | None = logging.getLogger(name)
    while logger:
        found += logger.handlers
        logger = logger.parent if logger.propagate else None
    return found


@contextmanager
def collecting(modules: Iterable[str] = ()) -> Iterator[list[str]]:
    """Yield a list that gets each warning logged inside the block, by evenhand or by the packages of `modules`."""
    collector = _Collector()
    loggers = [logging.getLogger(name) for name in {_PACKAGE, *(module.partition(".")[0] for module in modules)}]
    for logger in loggers:
        logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        for logger in loggers:
            logger.removeHandler(collector)


def repeat(warnings: Iterable[str]) -> None:
    """Log again what was logged when a stored result was computed."""
    for warning in warnings:
        log.warning("%s", warning)


def distinct(*warnings: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(warning for each in warnings for warning in each))
