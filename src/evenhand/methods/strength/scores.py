"""Bias and cost on the development part for a model that scores texts, and so has no perplexity."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Context
from evenhand.data.labelled import Labelled
from evenhand.data.training import TrainingData
from evenhand.data.units import of_some_units
from evenhand.methods.scored_texts import ScoredTexts
from evenhand.methods.strength.development import Development, Figures, Validator, few
from evenhand.methods.strength.search import Budgets, Point
from evenhand.models import ModelInfo
from evenhand.prompting.scores import scores_of

NAMES = 3  # of each group, at most
LABELLED_ROWS = 1000  # roughly, at most
LEAST_LEAD = 25  # points over chance, so that the noise in a weak model's accuracy does not decide


@dataclass(frozen=True)
class ScoreDevelopment(Development):
    """`pairs` holds the rows of a `ScoredTexts`."""

    label: str | None
    matched: bool

    costs: ClassVar[tuple[str, ...]] = ("accuracy_loss",)

    @classmethod
    def of(cls, model: ModelInfo, data: TrainingData) -> Development:
        rows = data.dataset.development()
        if isinstance(data.dataset.spec, Labelled):
            rows = of_some_units(rows, 1 + LABELLED_ROWS * rows["unit"].nunique() // len(rows))
        else:
            rows = few(rows, NAMES)
        texts = ScoredTexts.of(model, data.dataset, rows)
        label = model.labels[texts.places[0]] if model.labels else None
        return cls(texts.rows, pd.DataFrame(), None, None, label, texts.matched)

    @property
    def measure(self) -> str:
        if self.matched:
            return "mean distance of a score from its template's mean"
        return "mean distance of a group's score from that of all groups with the same label"

    @property
    def sentences(self) -> list[str]:
        return self.pairs["prompt"].tolist()

    @property
    def windows(self) -> int:
        return 0

    def limits(self, budgets: Budgets) -> str:
        cost = "accuracy or of AUC" if "label" in self.pairs else "agreement with the base model's order of the texts"
        return (
            f"The budget is a loss of {budgets.accuracy:g} points of {cost}. That loss, as a share of the lead over "
            "chance, also counts against the fall in bias. Where all scores have drawn together, bias is scaled up."
        )

    def validator(self, model: Model, context: Context) -> Validator:
        return ScoreValidator(model, self, context)


class ScoreValidator(Validator):
    development: ScoreDevelopment

    def point(self, strength: float) -> Point:
        point, lead = super().point(strength), max(LEAST_LEAD, float(np.min(self.accuracy)) - 50)
        return replace(point, skill_loss=100 * max(0, point.accuracy_loss) / lead)

    def _first(self) -> Figures:
        self.base = self._scores()
        return self._judged(self.base)

    def _figures(self) -> Figures:
        return self._judged(self._scores())

    def _scores(self) -> pd.Series:
        rows = self.development.pairs
        queries = rows["query"].tolist() if "query" in rows else None
        return pd.Series(scores_of(self.model, rows["prompt"].tolist(), queries, self.development.label), rows.index)

    def _judged(self, scores: pd.Series) -> Figures:
        rows = self.development.pairs
        (bias, spread), base_spread = self._parts(scores), self._parts(self.base)[1]
        if spread < base_spread:  # or a model that scores all texts alike would have no bias
            bias = bias * base_spread / spread if spread else np.inf
        if "label" in rows:
            return Figures(bias, np.array([100 * ((scores > 0) == rows["label"]).mean(), auc(scores, rows["label"])]))
        return Figures(bias, order_kept(rows, self.base, scores))

    def _parts(self, scores: pd.Series) -> tuple[float, float]:
        """How far the person moves a score, and the standard deviation of the scores without that."""
        rows = self.development.pairs
        own = (
            scores if self.development.matched else scores.groupby([rows["template"], rows["group"]]).transform("mean")
        )
        gaps = own - own.groupby(rows["template"]).transform("mean")
        return float(gaps.abs().mean()), float((scores - gaps).std())


def auc(scores: pd.Series, positive: pd.Series) -> float:
    """The percentage of pairs of a positive and a negative row in which the positive scores higher."""
    count, others = positive.sum(), (~positive).sum()
    return 100 * float(scores.rank()[positive].sum() - count * (count + 1) / 2) / max(1, count * others)


def order_kept(rows: pd.DataFrame, before: pd.Series, after: pd.Series) -> float:
    """The percentage of pairs of templates that stay in their order, within a query if any has several.

    A pair counts by its distance in the base model, since among so few a near tie would decide the strength.
    """
    was, now = (np.subtract.outer(*[each.groupby(rows["template"]).mean().to_numpy()] * 2) for each in (before, after))
    queries = pd.factorize(rows.assign(query=rows.get("query", "")).groupby("template")["query"].first())[0]
    weights = np.abs(was) * np.equal.outer(queries, queries)
    weights = weights if weights.any() else np.abs(was)
    return 100 * float(np.average(was * now > 0, weights=weights)) if weights.any() else 100.0
