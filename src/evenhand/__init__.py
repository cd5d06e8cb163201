"""Measure and mitigate social bias in language models."""

import importlib
from typing import TYPE_CHECKING

from evenhand.errors import EvenhandError

__all__ = ["EvenhandError", "Results", "run"]

if TYPE_CHECKING:
    from evenhand.api import Results, run
else:

    def __getattr__(name: str) -> object:
        """Load the API on first use. The command line cannot handle Ctrl-C until this module is imported."""
        if name == "api":
            return importlib.import_module("evenhand.api")
        if name in __all__:
            return getattr(importlib.import_module("evenhand.api"), name)
        raise AttributeError(f"module 'evenhand' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
