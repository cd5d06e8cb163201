"""Which general text a run uses."""

import os
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict
from pydantic.dataclasses import dataclass

from evenhand.errors import ConfigError, suggest

CORPORA = ("auto", "starter", "wikitext2", "file")

# Kept as text, so that a spec can be hashed and written as JSON.
PathText = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True)


@dataclass(frozen=True, config=_CONFIG)
class CorpusSpec:
    """The general text for perplexity, calibration and key statistics."""

    name: str = "auto"
    """The name of the corpus, which `corpus=NAME` sets."""
    path: PathText | None = None
    """The file of documents to read with `corpus=file`."""

    def __post_init__(self) -> None:
        if self.name not in CORPORA:
            raise ConfigError(f"There is no corpus named {self.name}. {suggest(self.name, CORPORA)}")
        if self.name == "file" and not self.path:
            raise ConfigError("corpus=file needs a file to read. Add corpus.path=FILE.")
        if self.name != "file" and self.path is not None:
            raise ConfigError(f"corpus={self.name} does not read corpus.path. Add corpus=file to use {self.path}.")
