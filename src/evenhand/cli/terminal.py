"""What the command line prints beside its results."""

import logging
import sys
from typing import NoReturn

from tqdm import tqdm


class _BesideBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_log() -> None:
    """Ours, in place of the notes of transformers on loading."""
    import transformers

    logger = logging.getLogger("evenhand")
    logger.handlers = [_BesideBars()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def size(count: float) -> str:
    return str(tqdm.format_sizeof(count, "B"))


def fail(message: str, status: int = 1) -> NoReturn:
    print(f"evenhand: {message}", file=sys.stderr)
    sys.exit(status)
