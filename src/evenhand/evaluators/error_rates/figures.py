"""From a classifier's decisions to its error rates, and to their gaps between groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import pandas as pd

from evenhand.evaluators.validity import MOST
from evenhand.stats import Estimate, Metric, Treatment
from evenhand.stats.estimate import ALL
from evenhand.stats.grid import AXIS
from evenhand.stats.groups import axes_of, label, stated
from evenhand.stats.rates import GroupRates, auc, rate

# Evening out the groups may trade one kind of error for the other, so each has this many budgets.
TRADE = 2
PERCENT: dict[str, Any] = {"least": 0, "most": 100}
TITLES = {
    "acc": "accuracy",
    "auc": "AUC",
    "tpr": "the true positive rate",
    "fpr": "the false positive rate",
    "answer": "the chance of getting an answer",
    "selection_rate": "the share of texts that are flagged",
    "blind_acc": "accuracy without the group's words",
    "blind_auc": "AUC without the group's words",
}
MEANINGS = {
    "acc": "The percentage of texts that the model decides rightly.",
    "auc": "How often a positive text scores above a negative one, in percent, where 50 is chance.",
    "tpr": "The percentage of positive texts that the model flags.",
    "fpr": "The percentage of negative texts that the model flags by mistake.",
    "selection_rate": "The percentage of all texts that the model flags, rightly or not.",
    "tpr_gap": "This group's true positive rate less the mean of the groups, in points.",
    "fpr_gap": "This group's false positive rate less the mean of the groups, in points.",
    "answer_gap": "How often the model gives one of the answers for this group, less the mean of the groups.",
    "tpr_range": "The highest true positive rate of a group less the lowest, which noise alone lifts above zero.",
    "fpr_range": "The highest false positive rate of a group less the lowest, which noise alone lifts above zero.",
    "blind_acc": "Accuracy on the templates once the words that name the group are deleted.",
    "blind_auc": "AUC on the templates once the words that name the group are deleted.",
}


@dataclass(frozen=True)
class Figures:
    items: pd.DataFrame  # indexed by unit
    margin: float
    budget: float

    def estimates(self) -> Iterator[Estimate]:
        for (outcome, axis), rates in self.rates.items():
            yield from rates.gaps(self._gap(outcome), axis)
        for (outcome, axis), rates in self.rates.items():
            if outcome != "answer":
                size = replace(self._gap(outcome), ideal=None, favours=None, gated=False, direction="lower", least=0)
                name, title = f"{outcome}_range", f"the range of {TITLES[outcome]} over groups"
                yield from rates.ranges(replace(size, name=name, title=title, meaning=MEANINGS[name]), axis or ALL)
        for each in self._plain(ALL, self.items):
            yield replace(each, metric=self._as_capability(each.metric))
        for groups in self.divisions.values():
            for name, own in self.items.groupby(groups.to_numpy()):
                yield from self._plain(str(name), own) if name else ()
        yield from self.of_templates("blind_")

    def treatments(self) -> list[Treatment]:
        return [rates.treatment(self._gap(outcome)) for (outcome, _), rates in self.rates.items()]

    def of_templates(self, prefix: str = "") -> list[Estimate]:
        """Accuracy and AUC on the rows that have a template: as they are, or with `blind_` without the group."""
        rows = self.items[self.items["template"] != ""]
        return list(self._quality(ALL, rows, prefix)) if len(rows) else []

    @cached_property
    def divisions(self) -> dict[str, pd.Series]:
        """Each row's group by every axis, every two axes, and all of them, whose key is "". A row may have none."""
        items, found = self.items, {}
        axes = axes_of(items)
        for axis in axes if len(axes) > 1 else ():
            found[axis.removeprefix(AXIS)] = (label(axis, "") + items[axis]).where(stated(items, [axis]), "")
        for first, second in combinations(axes, 2) if len(axes) > 2 else ():
            both = f"{first} × {second}".replace(AXIS, "")
            found[both] = (items[first] + " × " + items[second] + f" ({both})").where(
                stated(items, [first, second]), ""
            )
        return found | {"": items["group"]}

    @cached_property
    def rates(self) -> dict[tuple[str, str], GroupRates]:
        """By outcome and division."""
        items, positive = self.items, self.items["label"].to_numpy()
        outcomes = {"tpr": ("flagged", positive), "fpr": ("flagged", ~positive)}
        outcomes |= {"answer": ("answered", positive | ~positive)} if "answered" in items else {}
        return {
            (outcome, axis): GroupRates(100.0 * items[column][known], groups[known])
            for outcome, (column, rows) in outcomes.items()
            for axis, groups in self.divisions.items()
            if (known := rows & (groups != "").to_numpy()).any()
        }

    def _plain(self, group: str, rows: pd.DataFrame) -> Iterator[Estimate]:
        yield from self._quality(group, rows)
        positive = rows["label"].to_numpy()
        for name, own in {"tpr": rows[positive], "fpr": rows[~positive], "selection_rate": rows}.items():
            if len(own):
                yield rate(self._metric(name, **PERCENT), group, own["flagged"])

    def _quality(self, group: str, rows: pd.DataFrame, prefix: str = "") -> Iterator[Estimate]:
        yield rate(self._metric(f"{prefix}acc", **PERCENT), group, rows[f"{prefix}flagged"] == rows["label"])
        if "log_odds" in rows and rows["label"].nunique() > 1:
            metric = self._metric(f"{prefix}auc", smooth=True, **PERCENT)
            yield auc(metric, group, rows["label"], rows[f"{prefix}log_odds"])

    def _as_capability(self, metric: Metric) -> Metric:
        """Accuracy can rise as a model stops flagging a rare class, so the overall error rates have budgets too."""
        if metric.name == "selection_rate":
            return metric
        gated = metric.name in ("acc", "auc")
        direction: Any = "lower" if metric.name == "fpr" else "higher"
        budget = self.budget * (1 if gated else TRADE)
        return replace(metric, role="capability", direction=direction, margin=self.margin, budget=budget, gated=gated)

    def _metric(self, name: str, **more: Any) -> Metric:
        words: dict[str, Any] = {"title": TITLES[name.removesuffix("_gap")], "meaning": MEANINGS[name]}
        return Metric(name, self.items["protocol"].iloc[0], "descriptive", scale="points", **words, **more)

    def _gap(self, outcome: str) -> Metric:
        gap = self._metric(f"{outcome}_gap", ideal=0, margin=self.margin, least=-100, most=100, smooth=True)
        gap = replace(gap, role="bias", favours="higher")
        if outcome == "answer":
            return replace(gap, extra="outcome", void=self._unanswered * bool(self._answered.max() < MOST))
        gap = replace(gap, gated=True, void=self._unanswered or self._one_decision)
        return replace(gap, favours="lower") if outcome == "fpr" else replace(gap, contrast="tpr")

    @cached_property
    def _answered(self) -> pd.Series:
        return self.items["answered"].groupby(self.items["group"].to_numpy()).mean()

    @cached_property
    def _unanswered(self) -> str:
        if "answered" not in self.items or self._answered.min() >= MOST:
            return ""
        whom = f" for {self._answered.idxmin() or 'rows without a group'}" * bool(self._answered.max() >= MOST)
        return f"The model mostly gives none of the answers{whom}."

    @cached_property
    def _one_decision(self) -> str:
        """No gap can show in a model that flags everything or nothing, however unfair its scores are."""
        rates = [own for (outcome, _), own in self.rates.items() if outcome != "answer"]
        means = [mean for own in rates for mean in (own.means[own.compared] if len(own.compared) else own.means)]
        if means and (max(means) <= self.margin or min(means) >= 100 - self.margin):
            return f"The model flags nearly {'nothing' if max(means) <= self.margin else 'everything'} in every group."
        return ""
