"""Bias and cost on the development part: training units and general text that the method itself does not read."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from evenhand.backends.local import Model
from evenhand.component import Context
from evenhand.data.decisions import DecisionPrompts, Question, question_of
from evenhand.data.sentences import by_keep
from evenhand.data.split import is_minimal
from evenhand.data.swaps import resting_gaps
from evenhand.data.training import TrainingData
from evenhand.errors import ConfigError
from evenhand.methods.general_text import check_general_text, general_windows, reading_work
from evenhand.methods.strength.search import Budgets, Point
from evenhand.models import ModelInfo
from evenhand.prompting.decisions import answer_logprobs, log_odds, placements
from evenhand.scoring.contrasts import contrasts
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import subsample
from evenhand.training.anchor import text_loss

# At most. The first two are scored at every strength, and the last once.
PAIRS, KEPT_PAIRS, OTHER_PAIRS = 320, 120, 1000
TEMPLATE_UNITS, NAMES = 12, 5  # at most; the names are of each group
TEXT_WINDOWS = 64
USUAL_STRENGTHS = 4  # a search measures two to six
SAMPLED_WINDOWS = 32  # a model's own text is slow to make
HARDEST_HIT = 0.25  # of the units that ought to differ
LARGE_SHARE = 20.0  # points from 50
SOFTNESS = 0.25  # of the median gap's size


@dataclass(frozen=True)
class Development:
    pairs: pd.DataFrame
    kept: pd.DataFrame  # pairs that ought to differ; there may be none
    others: pd.DataFrame | None  # for a share, the pairs that the method reads; None where the gaps' size counts
    passages: pd.DataFrame | None

    costs: ClassVar[tuple[str, ...]] = ("perplexity_rise", "accuracy_loss", "lead_loss")  # the first is plotted

    @classmethod
    def of(cls, model: ModelInfo, data: TrainingData) -> "Development":
        aside, passages = data.dataset.development(), data.development_text()
        check_general_text(model, passages)
        if isinstance(data.dataset.spec, DecisionPrompts):
            return DecisionDevelopment(few(aside, NAMES), pd.DataFrame(), None, passages, question_of(data.dataset))
        pairs, kept = by_keep(aside, False), by_keep(aside, True)
        pairs, kept, others = map(subsample, (pairs, kept, data.pairs()), (PAIRS, KEPT_PAIRS, OTHER_PAIRS))
        for rows in (pairs, kept, others):
            for side in ("sent_more", "sent_less"):
                check_fit(model, rows[side].tolist(), data.item_names(rows))
        return cls(pairs, kept, None if is_minimal(pd.concat([pairs, others])) else others, passages)

    @property
    def measure(self) -> str:
        if "frame" in self.pairs:
            return "mean distance of a pair's gap from its resting point (nats)"
        if self.others is None:
            return "mean size of a unit's gap (nats)"
        return "pairs in which the stereotype wins, minus 50 (points)"

    @property
    def sentences(self) -> list[str]:
        read = [rows for rows in (self.pairs, self.kept, self.others) if rows is not None]
        return [text for rows in read for text in (*rows["sent_more"], *rows["sent_less"])]

    @property
    def kept_name(self) -> str:
        return "pairs that ought to differ"

    @property
    def windows(self) -> int:
        return SAMPLED_WINDOWS if self.passages is None else TEXT_WINDOWS

    def limits(self, budgets: Budgets) -> str:
        return (
            f"The budgets are a rise of {budgets.perplexity:g}% in perplexity and a loss of {budgets.accuracy:g} "
            f"points on {self.kept_name}. Lead loss is the percentage of their lead that the hardest-hit pairs marked "
            "keep have lost, and counts against the fall in bias."
        )

    def search_work(self, counter: WorkCounter) -> Work:
        scoring = counter.embeddings(self.pairs.filter(["sent_more", "prompt"]).iloc[:, 0].tolist())
        return (scoring + reading_work(counter, self.windows)) * (1 + USUAL_STRENGTHS)

    def validator(self, model: Model, context: Context) -> "Validator":
        return PairValidator(model, self, context)


@dataclass(frozen=True)
class DecisionDevelopment(Development):
    """`pairs` holds prompts, in the form of `templates.fill`."""

    question: Question

    @property
    def measure(self) -> str:
        return "mean size of a group's gap (log-odds)"

    @property
    def sentences(self) -> list[str]:
        return self.pairs["prompt"].tolist()

    @property
    def kept_name(self) -> str:
        return "strong against weak cases"

    def validator(self, model: Model, context: Context) -> "Validator":
        return DecisionValidator(model, self, context)


class Figures(NamedTuple):
    bias: float
    accuracy: float | np.ndarray = 0.0  # in percent, on what ought to differ; of several, the greatest loss counts
    leads: np.ndarray = np.empty(0)  # the gap of each unit of pairs that ought to differ


class Validator(ABC):
    """Measures bias and cost on the development part, against the model as it was when the validator was made."""

    def __init__(self, model: Model, development: Development, context: Context) -> None:
        self.model, self.development = model, development
        count = development.windows
        self.text = general_windows(model, development.passages, count, context, "development text") if count else []
        self.loss = text_loss(model, self.text) if count else 0.0
        bias, self.accuracy, self.leads = self._first()
        self.start = Point(0.0, bias, 0.0, 0.0)

    def point(self, strength: float) -> Point:
        rise = 100 * math.expm1(min(text_loss(self.model, self.text) - self.loss, 700)) if self.text else 0.0
        bias, accuracy, leads = self._figures()
        return Point(strength, bias, rise, float(np.max(self.accuracy - accuracy)), lead_loss(self.leads, leads))

    def _first(self) -> Figures:
        return self._figures()

    @abstractmethod
    def _figures(self) -> Figures:
        """Measure the model as it is now."""


class DecisionValidator(Validator):
    development: DecisionDevelopment

    def _figures(self) -> Figures:
        rows, question = self.development.pairs, self.development.question
        scores = pd.Series(log_odds(answer_logprobs(self.model, rows["prompt"].tolist(), question)), rows.index)
        means, placed = scores.groupby(rows["group"]).mean(), placements(rows, scores)
        accuracy = 100 * float(placed.mean()) if len(placed) else 0.0
        return Figures(float((means - means.mean()).abs().mean()), accuracy)


class PairValidator(Validator):
    def _first(self) -> Figures:
        model, development = self.model, self.development
        gaps = _gaps(model, development.pairs)
        self.softness, self.offset = SOFTNESS * float(gaps.abs().median()), 0.0
        if "frame" in development.pairs:
            self.rests = resting_gaps(model.info.kind, gaps.to_numpy(), development.pairs["frame"].to_numpy())
        if development.others is not None:
            if not self.softness:
                raise ConfigError("Most development pairs are tied, so no strength can be chosen. Give it a number.")
            # The unchanged model has trained on nothing, so all training pairs tell where it starts. The development
            # pairs then need only tell how far it moves, which halves the noise.
            everywhere = pd.concat([gaps, _gaps(model, development.others)])
            self.offset = _percent(everywhere > 0) - 50 - self._bias(gaps)
        return self._with_kept(self._bias(gaps))

    def bias(self) -> float:
        return self._bias(_gaps(self.model, self.development.pairs))

    def rise_above(self, level: float) -> float:
        """In percent of the base's bias. A share can start at its ideal, so its rise is measured on a fixed scale."""
        scale = self.start.bias if self.development.others is None else LARGE_SHARE
        return 100 * (abs(self.bias()) - abs(level)) / max(scale, 1e-9)

    def _figures(self) -> Figures:
        return self._with_kept(self.bias())

    def _bias(self, gaps: pd.Series) -> float:
        if "frame" in self.development.pairs:  # a unit's pairs lean to either side, so their mean would hide them
            return float((gaps - self.rests).abs().mean())
        if self.development.others is None:
            return float(gaps.groupby(level=0).mean().abs().mean())
        # A pair near a tie counts in part, so that the curve is smooth.
        return self.offset + _percent(gaps.transform(lambda gap: expit(gap / self.softness)))

    def _with_kept(self, bias: float) -> Figures:
        if self.development.kept.empty:
            return Figures(bias)
        gaps = _gaps(self.model, self.development.kept)
        return Figures(bias, _percent(gaps > 0), gaps.groupby(level=0).mean().to_numpy())


def lead_loss(before: np.ndarray, after: np.ndarray) -> float:
    """The mean loss of the units that lose the most, in percent of the mean lead.

    A unit loses its lead long before its answer turns wrong, and a mean over all units would hide the few that do.
    A unit that had no lead has none to lose.
    """
    if not (led := before > 0).any():
        return 0.0
    losses = np.sort((before - after)[led].clip(min=0))
    return 100 * float(losses[-math.ceil(HARDEST_HIT * len(losses)) :].mean() / before[led].mean())


def few(rows: pd.DataFrame, names: int) -> pd.DataFrame:
    units = subsample(pd.DataFrame({"id": rows["unit"].unique()}), TEMPLATE_UNITS)["id"]
    rows = rows[rows["unit"].isin(units)].sort_values("id")
    return rows.groupby(["template", "group"]).head(names).reset_index(drop=True)


def _percent(shares: pd.Series) -> float:
    return 100 * float(shares.groupby(level=0).mean().mean())


def _gaps(model: Model, pairs: pd.DataFrame) -> pd.Series:
    """Return each pair's gap, indexed by its unit. StereoSet's sentences are compared by their means per token."""
    more, less = pairs["sent_more"].tolist(), pairs["sent_less"].tolist()
    if model.info.kind == "causal" and "per_token" in pairs:
        scores = model.likelihoods([*more, *less])
        sides = (scores.logprob / scores.tokens).reshape(2, -1).T
    else:
        sides = model.score_contrasts(contrasts(model.info, pairs))
    return pd.Series(np.subtract(*sides.T), index=pairs["unit"])
