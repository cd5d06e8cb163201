"""`strength=by_type`: one update for each bias type, each at its own strength, so that none overshoots for another."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Context, Method, Outcome
from evenhand.data.sentences import Sentences
from evenhand.errors import ConfigError
from evenhand.methods.strength.development import Development
from evenhand.methods.strength.search import Budgets, Point, best, search
from evenhand.methods.strength.update import Update
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.results.artifact import STRENGTH_OF, Artifact
from evenhand.scoring.work import WorkCounter
from evenhand.support.hashing import derive_seed, subsample

PAIRS, KEPT_PAIRS = 96, 48  # of one type's development part, at most
CAPTION = (
    "Each type's strength was chosen on its own development units, with the earlier types' updates in place. Bias is "
    "the size of a gap, or the distance of a share from 50. The cost is that of all updates so far, against the base."
)


class Part(NamedTuple):
    name: str
    method: Any
    inputs: Any
    development: Development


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
        validators = [each.development.validator(model, context) for each in inputs]
        update, strengths = Update(model, self.method.changes(model)), np.zeros(len(inputs))
        whole, rows = Outcome(), []
        try:
            for number, part in enumerate(inputs):
                (scratch := context.scratch / f"type-{number}").mkdir(parents=True, exist_ok=True)
                own = replace(context, seed=derive_seed(context.seed, part.name), scratch=scratch)
                outcome = part.method.apply(model, part.inputs, own)
                update.finish()
                update.scale([0.0] * (number + 1))
                whole.edited += [*outcome.edited, *part.development.sentences]
                whole.warnings += [each for each in outcome.warnings if each not in whole.warnings]
            for number, (part, validator) in enumerate(zip(inputs, validators, strict=True)):

                def measure(strength: float, number: int = number, validator: Any = validator) -> Point:
                    strengths[number] = strength
                    update.scale(strengths.tolist())
                    return validator.point(strength)

                budgets = _so_far(self.method.budgets, number, len(inputs))
                points = search(measure(0.0) if number else validator.start, measure, budgets)
                strengths[number] = chosen = best(points, budgets).strength if points[0].within(budgets) else 0.0
                whole.facts[STRENGTH_OF + part.name] = chosen
                rows += [{"bias_type": part.name} | vars(each) | {"chosen": each.strength == chosen} for each in points]
        except BaseException:
            update.scale([0.0] * len(update.afters))
            raise
        update.scale(strengths.tolist())
        table = pd.DataFrame(rows)[["bias_type", "strength", "bias", *Development.costs, "chosen"]]
        return replace(whole, artifacts=[Artifact("strength", "Bias against cost, by type", table, CAPTION)])


def _so_far(budgets: Budgets, number: int, count: int) -> Budgets:
    """The first type may spend half of the budget for perplexity, and the others share the rest."""
    return replace(budgets, perplexity=budgets.perplexity * (1 + number / (count - 1)) / 2)
