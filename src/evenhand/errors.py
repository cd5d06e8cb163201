"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
import re
from collections.abc import Iterable

# The control characters other than a tab and a line break, and those that reverse the direction of writing.
_OBEYED = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with each character that a terminal would obey written out, as Python would write it."""
    return _OBEYED.sub(lambda found: ascii(found[0])[1:-1], text)


class EvenhandError(Exception):
    """Says what was wrong, where, and what to do."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ConfigError(EvenhandError):
    """An option, or a combination of options, cannot work."""


class TooFewUnitsError(ConfigError):
    """The training data is too small to set a development part aside."""


class DataError(EvenhandError):
    """A file cannot be read as what it is meant to be."""


class UnavailableError(EvenhandError):
    """The plan is sound, but a model or data set that it needs cannot be had on this machine."""


class UntrainedPartError(ConfigError, UnavailableError):
    """The checkpoint has no trained head or pooler where one is needed. A sweep can skip such a job."""


class NotDownloadedError(UnavailableError):
    """A dry run needs public files that it may not download."""

    def __init__(self, files: list[str]) -> None:
        super().__init__(f"Not downloaded yet: {', '.join(files)}.")
        self.files = files


class MethodError(EvenhandError):
    """A method could not finish."""


class StorageError(EvenhandError):
    """A run folder or the cache cannot be read or written."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that ends an error about an unknown name."""
    names = sorted(known)
    close = difflib.get_close_matches(name.lower(), names, n=1)
    choices = f"Choose from: {', '.join(names)}."
    return f"Did you mean {close[0]}? {choices}" if close else choices
