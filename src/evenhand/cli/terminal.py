"""What the command line prints beside its results."""

import logging
import os
import sys
import traceback
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn

from tabulate import tabulate
from tqdm import tqdm

from evenhand.errors import printable

if TYPE_CHECKING:
    from evenhand.results.record import RunRecord

INCOMPLETE = 5  # the exit status of a sweep that had to skip jobs


class _BesideBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        tqdm.write(prefix + printable(record.getMessage()), file=sys.stderr)


def show_log() -> None:
    """Show evenhand's log, and hide the notes and progress bars that transformers prints as it loads a model."""
    from huggingface_hub.utils.tqdm import disable_progress_bars

    logger = logging.getLogger("evenhand")
    logger.handlers = [_BesideBars()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if transformers := sys.modules.get("transformers"):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
    else:  # it is slow to import, and a cached run never needs it. It reads both of these when it is imported.
        os.environ["TRANSFORMERS_VERBOSITY"] = "error"
        disable_progress_bars()


def say(*texts: str, sep: str = " ") -> None:
    """`print`, for anything that may hold a user's text."""
    print(printable(sep.join(texts)))


def aligned(rows: Sequence[Sequence[object]], right: Sequence[int] = ()) -> list[str]:
    """One line for each row, with its cells in columns. `right` gives the columns to align to the right."""
    cells = [[printable(" ".join(str(cell).splitlines())) for cell in row] for row in rows]
    sides = ["right" if column in right else "left" for column in range(max(map(len, cells), default=0))]
    return tabulate(cells, (), "plain", colalign=sides, disable_numparse=True, preserve_whitespace=True).splitlines()


def show_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    print(printable("".join(traceback.format_exception(kind, error, trace))), end="", file=sys.stderr)


def size(count: float) -> str:
    return str(tqdm.format_sizeof(count, "B"))


def exit_by_gate(records: Sequence["RunRecord"]) -> None:
    """End with the status of the worst gate, unless all have passed. A gated job that did not run cannot tell."""
    gated = [record for record in records if record.config.get("gate")]
    outcomes = {record.gate.outcome if record.gate else "cannot tell" for record in gated}
    for outcome, status in (("fail", 3), ("cannot tell", 4)):
        if outcome in outcomes:
            sys.exit(status)


def fail(message: str, status: int = 1) -> NoReturn:
    print(f"evenhand: {printable(message)}", file=sys.stderr)
    sys.exit(status)
