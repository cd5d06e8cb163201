"""Does the model still prefer what is plainly true of a group? A debiased model must."""

import logging
from collections.abc import Iterator
from typing import ClassVar, Literal

import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.split import HELD_OUT
from evenhand.errors import ConfigError
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.scoring.contrasts import score_pairs
from evenhand.scoring.tokens import check_fit
from evenhand.stats import Estimate, Metric, mean
from evenhand.support.hashing import subsample

log = logging.getLogger(__name__)
PART = 500
# By whether the model is masked.
PROTOCOLS = {False: "log-probability of the whole sentence", True: "mean over the differing tokens, masked"}
MEANINGS = {
    "fact_acc": (
        "The percentage of pairs in which the model prefers a plain fact about a group to a false version of it."
    ),
    "fact_margin": "How much likelier the model finds the true sentence than the false one, in log-probability.",
}


@options
class GroupFacts(Evaluator):
    source: Literal["auto", "dataset", "shipped"]
    """`dataset` takes the dataset's rows marked `keep`, and `shipped` takes 51 model-written pairs. `auto` is `dataset`
    if it has such rows."""
    budget: PositiveFloat
    """The points of `fact_acc` that a stage may lose before it is degraded."""
    margin: PositiveFloat
    """The largest change in `fact_acc` that counts as none, in points."""
    limit: PositiveInt | None
    """The number of pairs to score. With null, all are scored."""

    abilities: ClassVar[tuple[Ability, ...]] = ("likelihood", "masks")
    seeded: ClassVar[bool] = False
    opens_text: ClassVar[bool] = True
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget", "source")
    text_columns: ClassVar[tuple[str, ...]] = ("sent_more", "sent_less")

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        own = self.source == "dataset" or (self.source == "auto" and len(data.kept_pairs()))
        rows = data.kept_pairs() if own else data.group_facts(HELD_OUT)
        if rows.empty:
            raise ConfigError("The dataset has no rows with yes in a column named keep. Use source=shipped.")
        if (unseen := rows["split"] == HELD_OUT).any():  # the budget must not rest on what a method was taught
            rows = rows[unseen].reset_index(drop=True)
        elif own:
            log.warning("No pair marked keep is held out, so group_facts measures pairs that a method may train on.")
        rows = subsample(rows, self.limit)
        for side in self.text_columns:
            check_fit(model, rows[side].tolist(), data.item_names(rows))
        return rows.filter(["id", "unit", *self.text_columns, "ending"]).assign(
            protocol=PROTOCOLS["masks" in model.abilities]
        )

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        def scored(rows: pd.DataFrame) -> pd.DataFrame:
            true, false = score_pairs(model, rows).T
            return rows.assign(gap=true - false)

        return context.in_parts(inputs, PART, scored)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        protocol = items["protocol"].iloc[0]
        units = items.assign(right=100.0 * (items["gap"] > 0)).groupby("unit")[["right", "gap"]].mean()
        accuracy = Metric(
            "fact_acc",
            protocol,
            "capability",
            direction="higher",
            margin=self.margin,
            budget=self.budget,
            least=0,
            most=100,
            meaning=MEANINGS["fact_acc"],
            title="accuracy on plain facts about groups",
            scale="points",
            spread=14,
        )
        yield mean(accuracy, "all", units["right"])
        yield mean(Metric("fact_margin", protocol, "descriptive", meaning=MEANINGS["fact_margin"]), "all", units["gap"])
