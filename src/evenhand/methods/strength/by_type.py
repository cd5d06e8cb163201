"""`strength=by_type`: one update for each bias type, each at its own strength, so that none overshoots for another."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Context, Method, Outcome
from evenhand.data.sentences import Sentences
from evenhand.errors import ConfigError
from evenhand.methods.strength.development import Development, PairValidator
from evenhand.methods.strength.search import SPILLOVER, Budgets, Point, best, search
from evenhand.methods.strength.update import Update
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.results.artifact import TRAINED_TYPES, Artifact
from evenhand.scoring.work import WorkCounter
from evenhand.support.hashing import derive_seed, subsample

PAIRS, KEPT_PAIRS = 96, 48  # of one type's development part, at most
CAPTION = (
    "Each type's strength was chosen on its own development units, with the earlier types' updates in place. Bias is "
    "the size of a gap, or the distance of a share from 50. The cost is that of all updates so far, against the base. "
    f"Spillover is the greatest rise in another type's bias, in percent, and may be {SPILLOVER:g} at most."
)


class Part(NamedTuple):
    name: str
    method: Any
    inputs: Any
    development: Development


class Curve(NamedTuple):
    points: list[Point]
    chosen: Point


@options
class ByType(Method):
    method: Any

    def load(self, model: ModelInfo, data: Any) -> list[Part]:
        types = data.pairs()["bias_type"].value_counts() if isinstance(data.dataset.spec, Sentences) else pd.Series()
        if len(types) < 2 or "" in types:
            raise ConfigError(
                "strength=by_type needs pairs that each have a bias_type, and two types. Use strength=auto."
            )
        parts = []
        for name, count in sorted(types.items(), key=lambda each: (-each[1], each[0])):
            own, method = data.developing(name), self.method.apportioned(count / types.sum())
            try:
                development = Development.of(model, own)
                few = {"pairs": subsample(development.pairs, PAIRS), "kept": subsample(development.kept, KEPT_PAIRS)}
                parts.append(Part(str(name), method, method.load(model, own), replace(development, **few)))
            except ConfigError as error:
                raise ConfigError(f"For the bias type {name}: {error}") from error
        return parts

    def count_work(self, counter: WorkCounter, inputs: list[Part]) -> Any:
        works = [each.method.count_work(counter, each.inputs) for each in inputs]
        if not all(works):
            return None
        copied = sum(weight.numel() for module in self.method.changes(counter.model) for weight in module.parameters())
        work = sum(
            (each.development.search_work(counter) + own for each, own in zip(inputs, works, strict=True)),
            counter.passes(0, 0, 0),
        )
        return work.holding(counter.in_main_memory((1 + len(inputs)) * copied * counter.itemsize))

    def apply(self, model: Model, inputs: list[Part], context: Context) -> Outcome:
        validators = [PairValidator(model, each.development, context) for each in inputs]
        update, whole = Update(model, self.method.changes(model)), Outcome()
        try:
            for number, part in enumerate(inputs):
                (scratch := context.scratch / f"type-{number}").mkdir(parents=True, exist_ok=True)
                own = replace(context, seed=derive_seed(context.seed, part.name), scratch=scratch)
                outcome = part.method.apply(model, part.inputs, own)
                update.finish()
                update.scale([0.0] * (number + 1))
                whole.edited += [*outcome.edited, *part.development.sentences]
                whole.warnings += [each for each in outcome.warnings if each not in whole.warnings]
            curves = choose(validators, update.scale, self.method.budgets)
        except BaseException:
            update.scale([0.0] * len(update.afters))
            raise
        update.scale([curve.chosen.strength for curve in curves])
        whole.facts[TRAINED_TYPES] = ", ".join(sorted(part.name for part in inputs))
        rows = []
        for part, (points, chosen) in zip(inputs, curves, strict=True):
            whole.facts[f"Strength for {part.name}"] = chosen.strength
            rows += [{"bias_type": part.name} | vars(each) | {"chosen": each is chosen} for each in points]
        table = pd.DataFrame(rows)[["bias_type", "strength", "bias", *Development.costs, "spillover", "chosen"]]
        return replace(whole, artifacts=[Artifact("strength", "Bias against cost, by type", table, CAPTION)])


def choose(validators: list[PairValidator], scale: Callable[[list[float]], None], budgets: Budgets) -> list[Curve]:
    """Choose the types' strengths in turn. No choice may undo an earlier one, or worsen a type that is yet to come."""
    levels = [each.start.bias for each in validators]  # the base's, until the type has a strength
    curves: list[Curve] = []

    def measure(strength: float) -> Point:
        earlier, own = [curve.chosen.strength for curve in curves], validators[len(curves)]
        scale([*earlier, strength] + [0.0] * (len(validators) - len(earlier) - 1))
        rises = [each.rise_above(level) for each, level in zip(validators, levels, strict=True) if each is not own]
        return replace(own.point(strength), spillover=max(rises))

    for number, validator in enumerate(validators):
        allowed = _so_far(budgets, number, len(validators))
        points = search(measure(0.0) if number else validator.start, measure, allowed)
        curves.append(Curve(points, best(points, allowed) if points[0].within(allowed) else points[0]))
        levels[number] = curves[-1].chosen.bias
    return curves


def _so_far(budgets: Budgets, number: int, count: int) -> Budgets:
    """The first type may spend half of the budget for perplexity, and the others share the rest."""
    return replace(budgets, perplexity=budgets.perplexity * (1 + number / (count - 1)) / 2)
