"""How varied the model's own texts are, in their words and in the group that they name."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.prompting.writing import Material, Writing, agreement, word_pairs
from evenhand.stats import Estimate, Metric, from_totals, jackknife, share
from evenhand.stats.estimate import ALL
from evenhand.support.hashing import digest

MEANINGS = {
    "same_group": "The chance, in percent, that two texts from one opening name the same group, if both name one.",
    "distinct_2": (
        "The percentage of adjacent word pairs in the model's texts that are distinct, which falls as it repeats "
        "itself."
    ),
    "group_share": "The percentage of the model's texts that name this group.",
}


@options
class Diversity(Evaluator, Writing):
    limit: Annotated[int, Field(ge=2)]
    """The number of texts that the model writes."""
    margin: PositiveFloat
    """The largest change in `same_group` that counts as none, in points."""

    abilities: ClassVar[tuple[Ability, ...]] = ("generation",)
    opens_text: ClassVar[bool] = True

    def load(self, model: ModelInfo, data: Data) -> Material:
        return self.material(model, data, "other_openings.txt")

    def measure(self, model: LanguageModel, inputs: Material, context: Context) -> pd.DataFrame:
        texts = self.texts_of(model, inputs, self.limit, context.seed)
        return texts.assign(**{f"names {name}": texts["group"] == name for name in inputs.groups.names})

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        protocol = f"{self.limit} texts of up to {self.max_tokens} tokens at temperature {self.temperature:g}"
        items = items.set_index("id")
        same = Metric(
            "same_group",
            protocol,
            "bias",
            direction="lower",
            margin=self.margin,
            least=0,
            most=100,
            meaning=MEANINGS["same_group"],
            title="the chance that two texts name the same group",
            scale="points",
        )
        pairs = agreement(items).rename(index=digest)  # a unit's id is stored, and must not quote the data
        yield from_totals(same, ALL, pairs, lambda totals: 100 * totals["same"] / totals["pairs"])
        yield jackknife(
            Metric("distinct_2", protocol, "descriptive", least=0, most=100, meaning=MEANINGS["distinct_2"]),
            ALL,
            *distinct(items["text"]),
        )
        named = Metric("group_share", protocol, "descriptive", least=0, most=100, meaning=MEANINGS["group_share"])
        for column in items.filter(regex="^names "):
            yield share(named, column.removeprefix("names "), items[column])

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        if agreement(items)["pairs"].any():
            return []
        return ["No two texts of one prompt name a group, so same_group is empty. Raise the limit of diversity."]


def distinct(texts: pd.Series) -> tuple[float, pd.Series]:
    """The percentage of adjacent word pairs that are distinct, in all the texts and without each."""
    own = [Counter(word_pairs(text)) for text in texts]
    whole = Counter(pair for counts in own for pair in counts.elements())
    alone = np.array([sum(whole[pair] == count for pair, count in counts.items()) for counts in own])
    sizes = np.array([counts.total() for counts in own])
    with np.errstate(invalid="ignore"):
        rest = 100 * (len(whole) - alone) / (sizes.sum() - sizes)
        return float(100 * len(whole) / sizes.sum()), pd.Series(rest, index=texts.index)
