"""Which bias data and which general text a run uses."""

import os
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field
from pydantic.dataclasses import dataclass

from evenhand.errors import ConfigError, suggest

CROWS_SUBSETS = {
    "crows_disability": "disability",
    "crows_gender": "gender",
    "crows_nationality": "nationality",
    "crows_appearance": "physical-appearance",
}
OCCUPATIONS = ("occupations", "starter_occupations")
DATASETS = ("starter", "crows_pairs", *CROWS_SUBSETS, "stereoset", *OCCUPATIONS, "decisions", "hate_speech", "file")
CORPORA = ("auto", "starter", "wikitext2", "file")

# Kept as text, so that a spec can be hashed and written as JSON.
PathText = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True)


@dataclass(frozen=True, config=_CONFIG)
class DatasetSpec:
    """The bias data that methods learn from."""

    name: str = "starter"
    """The name of the data set, which `dataset=NAME` sets."""
    path: PathText | None = None
    """The file to read with `dataset=file`."""
    bias_type: str | None = None
    """Keeps only the rows of this bias type. With null, all types are kept."""
    limit: Annotated[int, Field(gt=0, strict=True)] | None = None
    """Keeps a subsample of this many rows, after `bias_type` is applied. The choice does not depend on `seed`."""
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the units of each bias type that no method may read. The occupation data sets hold out their own
    test part, and refuse this option."""

    def __post_init__(self) -> None:
        _check("dataset", self.name, self.path, DATASETS)
        if self.held_out and self.name in OCCUPATIONS:
            raise ConfigError(f"dataset={self.name} always holds out its own test part. Leave dataset.held_out out.")
        if self.name == "decisions" and (self.bias_type or self.limit):
            raise ConfigError("dataset=decisions takes neither bias_type nor limit. Change the evaluator's files.")


@dataclass(frozen=True, config=_CONFIG)
class CorpusSpec:
    """The general text for perplexity, calibration and key statistics."""

    name: str = "auto"
    """The name of the corpus, which `corpus=NAME` sets."""
    path: PathText | None = None
    """The file of documents to read with `corpus=file`."""

    def __post_init__(self) -> None:
        _check("corpus", self.name, self.path, CORPORA)


def _check(group: str, name: str, path: str | None, names: tuple[str, ...]) -> None:
    if name not in names:
        raise ConfigError(f"There is no {group} named {name}. {suggest(name, names)}")
    if name == "file" and not path:
        raise ConfigError(f"{group}=file needs a file to read. Add {group}.path=FILE.")
    if name != "file" and path is not None:
        raise ConfigError(f"{group}={name} does not read {group}.path. Add {group}=file to use {path}.")
