"""The methods whose update can be scaled."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, Literal

import pandas as pd
import torch
from pydantic import NonNegativeFloat

from evenhand.backends.local import Model
from evenhand.component import Context, Method, Outcome
from evenhand.data.sentences import Sentences
from evenhand.errors import TooFewUnitsError
from evenhand.methods.strength.by_type import ByType
from evenhand.methods.strength.development import Development, Validator
from evenhand.methods.strength.scores import ScoreDevelopment
from evenhand.methods.strength.search import Budgets, Point, best, search
from evenhand.methods.strength.update import Update
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact, Plot
from evenhand.scoring.work import WorkCounter

log = logging.getLogger(__name__)

TOO_FEW = "The training data has no part that can be set aside to choose a strength on, so the strength is 1."


@options
class Scalable(Method):
    """The stage's weights are before + strength × (after − before), where `apply` gives after."""

    strength: NonNegativeFloat | Literal["auto", "by_type"] = 1.0
    """The factor by which the method's change of the weights is multiplied. `auto` sets a part of the training data
    aside, and takes the strength that does best there: it removes the most bias within `budgets`, and spares the pairs
    that ought to differ. `by_type` makes an update for each of the dataset's bias types, at a strength of its own."""
    budgets: Budgets = Budgets()
    """These options limit what `strength=auto` may cost."""

    def changes(self, model: Model) -> Iterable[torch.nn.Module]:
        """The modules whose weights `apply` may change. They are copied to main memory first."""
        return [model.network]

    def rescaled(self, outcome: Outcome, strength: float) -> Outcome:
        """Adjust the outcome to the strength. Override this if the outcome holds the update, as an adapter does."""
        return outcome

    def apportioned(self, share: float) -> "Scalable":
        """The method as it is to run on this share of the dataset, for `strength=by_type`."""
        return self

    def as_step(self) -> Method:
        if self.strength == "by_type":
            return ByType(method=self)
        return self if self.strength == 1 else _Scaled(method=self)


@options
class _Scaled(Method):
    """A `Scalable` at a strength other than 1. Its inputs are that method's, and with `auto` the development part."""

    method: Any

    def load(self, model: ModelInfo, data: Any) -> tuple[Any, Development | None]:
        if self.method.strength != "auto":
            return self.method.load(model, data), None
        of_sentences, part = isinstance(data.dataset.spec, Sentences), data.developing()
        kind = ScoreDevelopment if "scores" in model.abilities and not of_sentences else Development
        try:
            return self.method.load(model, part), kind.of(model, part)
        except TooFewUnitsError:
            if of_sentences:  # training on pairs can overshoot, so no strength is safe there without a test
                raise
            return self.method.load(model, data), None

    def checkpoints(self, inputs: Any) -> Any:
        return self.method.checkpoints(inputs[0])

    def shared_work(self, inputs: Any, run_seed: int) -> Any:
        return self.method.shared_work(inputs[0], run_seed)

    def count_stages(self) -> Any:
        return self.method.count_stages()

    def after(self, model: ModelInfo, inputs: Any) -> Any:
        return self.method.after(model, inputs[0])

    def count_work(self, counter: WorkCounter, inputs: Any) -> Any:
        own, development = inputs
        work, modules = self.method.count_work(counter, own), self.method.changes(counter.model)
        if work and development:
            work += development.search_work(counter)
        copied = sum(weight.numel() for module in modules for weight in module.parameters())
        return work and work.holding(counter.in_main_memory(2 * copied * counter.itemsize))

    def apply(self, model: Model, inputs: Any, context: Context) -> Outcome:
        method, (own, development) = self.method, inputs
        validator = development.validator(model, context) if development else None
        update = Update(model, method.changes(model))
        outcome = method.apply(model, own, context)
        update.finish()
        if method.strength != "auto":
            strength = float(method.strength)
        elif validator is None:
            strength, outcome = 1.0, replace(outcome, warnings=[*outcome.warnings, TOO_FEW])
        else:
            points = _curve(validator, update, method.budgets)
            strength = best(points, method.budgets).strength
            log.info("strength=auto chose %g on the development units.", strength)
            outcome = _explained(outcome, development, points, strength, method.budgets)
        update.scale([strength])
        return method.rescaled(replace(outcome, facts={"Strength": strength} | outcome.facts), strength)


def _curve(validator: Validator, update: Update, budgets: Budgets) -> list[Point]:
    def measure(strength: float) -> Point:
        update.scale([strength])
        return validator.point(strength)

    try:
        return search(validator.start, measure, budgets)
    except BaseException:
        update.scale([0.0])
        raise


def _explained(
    outcome: Outcome, development: Development, points: list[Point], strength: float, budgets: Budgets
) -> Outcome:
    table = pd.DataFrame([asdict(point) | {"within_budgets": point.within(budgets)} for point in points])
    table = table[["strength", "bias", *development.costs, "within_budgets"]].assign(
        chosen=table["strength"] == strength
    )
    cost = float(table[development.costs[0]][table["chosen"]].iloc[0])
    caption = (
        f"Measured on {development.pairs['unit'].nunique()} development units, which the method did not train on and "
        f"which are not test items. Bias is the {development.measure}, and its ideal is 0. "
        f"{development.limits(budgets)} The method's other tables describe its update at a strength of 1."
    )
    plots = (
        Plot(development.costs[0], ("bias",), development.measure, mark_x=cost, mark_label="chosen"),
        Plot("strength", ("bias",), development.measure, mark_x=strength, mark_label="chosen"),
    )
    useless = (
        "No strength lowered bias on the development units within the budgets, and by more than it narrowed any pairs "
        "that ought to differ, so the update was left out."
    )
    return replace(
        outcome,
        artifacts=[Artifact("strength", "Bias against cost", table, caption, plots=plots), *outcome.artifacts],
        edited=[*outcome.edited, *development.sentences],
        warnings=outcome.warnings + ([] if strength else [useless]),
    )
