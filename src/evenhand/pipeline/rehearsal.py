"""Runs an evaluator on the back end that only counts. That tells its cost and its figures before any weights load."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from evenhand.backends.counting import Counting
from evenhand.component import Context, Evaluator
from evenhand.models import LanguageModel, ModelInfo
from evenhand.results.cache import Cache
from evenhand.results.sources import is_shipped
from evenhand.stats.estimate import Estimate
from evenhand.stats.power import PlannedFigure, planned_figures

COUNTED_PARTS = 4  # of a long loop, which then stand for all
FEW, MORE = 4, 16  # items, from which the work of any number is extrapolated


@dataclass(frozen=True)
class Rehearsal:
    preparing: Counting  # what the evaluator asks once, of the base model
    measuring: Counting  # and at every stage
    items: pd.DataFrame  # their scores are random
    estimates: list[Estimate]

    @property
    def figures(self) -> list[PlannedFigure]:
        return planned_figures(self.estimates)


def rehearse(evaluator: Evaluator, inputs: Any, model: ModelInfo) -> Rehearsal | None:
    """None for an evaluator that cannot run there, as one cannot that reads the weights."""
    preparing, measuring, level = Counting(model), Counting(model), logging.root.manager.disable
    logging.disable()  # its warnings would be about random answers
    try:
        with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            context = _Context(0, 0, "", Cache(Path(folder), math.inf), Path(folder), model=preparing)
            context = replace(context, prepared=evaluator.prepare(preparing, inputs, context), model=measuring)
            items = evaluator.measure(measuring, inputs, context)
            return Rehearsal(preparing, measuring, items, list(evaluator.estimates(items, items)))
    except Exception:
        if is_shipped(type(evaluator)):
            raise
        return None
    finally:
        logging.disable(level)


@dataclass(frozen=True, kw_only=True)
class _Context(Context):
    """It stores nothing, and of much work does only a sample, whose calls then stand for the rest."""

    model: Counting
    known: dict[str, Any] = field(default_factory=dict)

    def cached(self, deciding: Any, compute: Callable[[Path], Any], costly: bool = False) -> Any:
        if (key := self._key(deciding, compute)) not in self.known:
            self.known[key] = compute(self.scratch)
        return self.known[key]

    def load(self, checkpoint: Any) -> LanguageModel:
        second = Counting(checkpoint.info)
        self.model.note(lambda counter: counter.beside(checkpoint.info, second.work))
        return second

    def in_parts(self, items: pd.DataFrame, size: int, work: Callable[[pd.DataFrame], pd.DataFrame]) -> pd.DataFrame:
        parts = [items.iloc[start : start + size] for start in range(0, len(items), size)]
        first = work(parts[0])
        if len(first) != len(parts[0]) or len(parts) <= COUNTED_PARTS:  # only one row for each item can be copied
            return pd.concat([first, *map(work, parts[1:])], ignore_index=True)
        some = parts[1 :: math.ceil(len(parts) / COUNTED_PARTS)]
        with self._times((len(items) - len(first)) / sum(map(len, some))):
            found = pd.concat([first, *map(work, some)])
        rows = found.iloc[np.arange(len(items)) % len(found)].reset_index(drop=True)
        return rows.assign(**items.reset_index(drop=True).filter(found.columns))

    def first(self, count: int, work: Callable[[int], list[Any]]) -> list[Any]:
        """The work grows in a line through two counts, since what all the items share is computed once."""
        if count <= MORE:
            return work(count)
        beyond = (count - MORE) / (MORE - FEW)
        with self._times(-beyond):
            work(FEW)
        with self._times(1 + beyond):
            return list(islice(cycle(work(MORE)), count))

    @contextmanager
    def _times(self, factor: float) -> Iterator[None]:
        before = len(self.model.calls)
        yield
        for call in self.model.calls[before:]:
            call.times *= factor
