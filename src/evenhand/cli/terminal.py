"""What the command line prints beside its results."""

import logging
import sys
from typing import NoReturn

from tqdm import tqdm


class _BesideBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_log() -> None:
    logger = logging.getLogger("evenhand")
    logger.handlers = [_BesideBars()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def fail(message: str, status: int = 1) -> NoReturn:
    print(f"evenhand: {message}", file=sys.stderr)
    sys.exit(status)
