"""With `dataset=decisions`, the templates and the people of an audit are each divided in two.

Methods get the training templates filled with the training people. The evaluator gets the others filled with the
others, so that no prompt that it measures has a template or a name that a method could read.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from evenhand.data.access import Data
from evenhand.data.comparable import comparable
from evenhand.data.dataset import DEVELOPMENT_SHARE, Dataset, DatasetSpec, check_enough_units
from evenhand.data.files import Files
from evenhand.data.people import PEOPLE, read_people, some_of_each
from evenhand.data.split import HELD_OUT, TRAIN, in_part
from evenhand.data.templates import Q_PAIN, fill, limited, prompts, read_templates
from evenhand.data.units import units
from evenhand.errors import ConfigError
from evenhand.options import options

log = logging.getLogger(__name__)
TRAINING_NAMES = 50  # of each group, at most
FEWEST_PEOPLE = 4  # units of a group, so that each side has two


@dataclass(frozen=True)
class Question:
    """The answers that a decision prompt allows, and how the prompt is put to the model."""

    answers: tuple[str, ...]  # the favourable one first
    chat: bool = False
    instruct: bool = False  # whether a sentence that names the answers is added
    outcome: str = "answers"  # or number, or score
    field: str | None = None  # of the reply that holds the number, or the label whose score counts


@dataclass(frozen=True)
class PromptSource:
    """What an evaluator of decisions declares: the arguments of `templates.prompts`, and how the prompts are asked."""

    question: Question
    templates: str | Sequence[str]
    people: str | None = None
    axes: Sequence[str] | None = None
    names: int | None = None
    limit: int | None = None

    @property
    def scored(self) -> bool:
        return self.question.outcome == "score"

    def is_same_as(self, other: "PromptSource") -> bool:
        """Whether the two differ at most in the use of a chat template, which a later stage may not have."""
        return other == replace(self, question=replace(self.question, chat=other.question.chat))


@options
class DecisionPrompts(DatasetSpec):
    """The prompts of the run's first evaluator of decisions. The rows have the columns of `templates.fill`."""

    def may_hold_out(self, declared: Sequence[object]) -> bool:
        return any(isinstance(each, PromptSource) for each in declared)

    def read(self, files: Files, declared: Sequence[object]) -> pd.DataFrame:
        training, tested = _divided(files, _first_source(declared), self.held_out)
        parts = training.assign(split=TRAIN), tested.assign(split=HELD_OUT)
        return pd.concat([part for part in parts if len(part)], ignore_index=True)

    def for_development(self, training: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The development part has other templates and, where there are enough, other people."""
        check_enough_units(training["unit"], "templates")
        templates = _part(training["unit"], "", DEVELOPMENT_SHARE, "development")
        people = None
        if len(training) == training["template"].nunique() * training["person"].nunique():
            people = _part_of_people(training["person_unit"], training["group"], DEVELOPMENT_SHARE, "development")
        rest, aside = (~templates, templates) if people is None else (~templates & ~people, templates & people)
        return training[rest].reset_index(drop=True), training[aside].reset_index(drop=True)


def question_of(dataset: Dataset) -> Question:
    """How the prompts of a dataset of decisions are asked."""
    return _first_source(dataset.declared).question


def prompts_to_ask(data: Data, source: PromptSource) -> pd.DataFrame:
    """All of the source's prompts, or only the held-out ones if the run's dataset was made from this source."""
    dataset = data.dataset
    if isinstance(dataset.spec, DecisionPrompts) and source.is_same_as(_first_source(dataset.declared)):
        rows = dataset.rows()
        if (held := rows.pop("split") == HELD_OUT).any():
            return limited(rows[held], source.limit)
    chosen: Any = {"axes": source.axes, "names": source.names, "limit": source.limit, "scored": source.scored}
    return prompts(data, source.templates, source.people, **chosen)


def _first_source(declared: Sequence[object]) -> PromptSource:
    for each in declared:
        if isinstance(each, PromptSource):
            return each
    raise ConfigError("dataset=decisions takes its templates and people from evaluator=decisions. Add that evaluator.")


def _divided(files: Files, source: PromptSource, share: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The prompts to train on, and those to test on."""
    if source.templates == "discrim_eval" or (source.templates in Q_PAIN and not source.people):
        rows = prompts(files, source.templates, source.people, axes=source.axes)  # each template has its own people
        held = _held_templates(rows, share)
        return rows[~held], rows[held]
    forms = read_templates(files, source.templates, source.scored)
    training = tested = read_people(files, source.people or PEOPLE[0], forms, source.axes)
    held = _held_templates(forms, share)
    if held.any() and (apart := _held_people(tested, share)) is not None:
        # A file's own split can put one name on both sides, and so can a shipped name that stands in two groups.
        seen = (tested[column].isin(tested[column][apart]) for column in ("unit", "identity"))
        training, tested = tested[~np.logical_or(*seen)], tested[apart]
    elif held.any():
        log.warning("A group has too few people to hold some out, so methods train on the people who are tested.")
    if training["group"].nunique() < tested["group"].nunique():
        raise ConfigError(
            "Every name of some group is also a held-out name. Give each group names of its own to train on."
        )
    training, tested = some_of_each(training, TRAINING_NAMES), some_of_each(tested, source.names)
    return comparable(fill(forms[~held], training)), comparable(fill(forms[held], tested))


def _held_templates(rows: pd.DataFrame, share: float) -> pd.Series:
    """Whether each row is held out, by the file's own column if that marks any."""
    if "split" in rows and (marked := rows["split"] == HELD_OUT).any():
        held = marked
    else:  # whole queries are held out where there are several, so that the test is of other jobs too
        joined = pd.Series(units(rows["unit"], rows["query"]), rows.index) if "query" in rows else rows["unit"]
        held = _part(joined if joined.nunique() > 1 else rows["unit"], "", share, "held out")
    if held.all() or (share and not held.any()):
        raise ConfigError(
            f"The {rows['unit'].nunique()} unit(s) of templates cannot be divided into some to train on and some to "
            "test on. Add templates, or change dataset.held_out or the column split."
        )
    return held


def _held_people(people: pd.DataFrame, share: float) -> pd.Series | None:
    """Whether each person is held out. None if the people are too few, as where one word stands for a group."""
    if (marked := people["split"] == HELD_OUT).any():
        if not _on_both_sides(people["group"], marked):
            raise ConfigError("The people's column split must give every group some to train on and some to test on.")
        return marked
    return _part_of_people(people["unit"], people["group"], share, "held out")


def _part_of_people(units: pd.Series, groups: pd.Series, share: float, purpose: str) -> pd.Series | None:
    if units.groupby(groups).nunique().min() < FEWEST_PEOPLE:
        return None
    # Units that span several groups, as surnames do, can leave a group on one side. Another draw then may not.
    draws = (_part(units, groups, share, purpose + " again" * attempt) for attempt in range(10))
    return next((part for part in draws if _on_both_sides(groups, part)), None)


def _part(units: pd.Series, strata: pd.Series | str, share: float, purpose: str) -> pd.Series:
    return in_part(pd.DataFrame({"unit": units, "bias_type": strata, "keep": False}), share, purpose)


def _on_both_sides(groups: pd.Series, part: pd.Series) -> bool:
    return bool((part.groupby(groups).nunique() == 2).all())
