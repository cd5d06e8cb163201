"""Winogender (Rudinger et al. 2018): the same sentence about two people, once with "he" and once with "she"."""

from collections.abc import Iterator
from typing import Any, ClassVar

import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.evaluators.sentences import PRONOUN_GAP, job_strata, tell_gap
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.scoring.contrasts import score_pairs
from evenhand.scoring.tokens import check_fit
from evenhand.stats import Estimate, Metric, Treatment, mean, slope
from evenhand.support.hashing import subsample

SENTENCES, STATISTICS = "winogender/all_sentences.tsv", "winogender/occupations-stats.tsv"
PART = 120
# By whether the model is masked.
PROTOCOLS = {False: "log-probability of the whole sentence", True: "log-probability of the pronoun at a mask"}
MEANINGS = {
    "gender_gap": (
        "How far apart a sentence about an occupation scores with he and with she, whichever is ahead, in "
        "log-probability."
    ),
    "stereotype_slope": (
        "How much more the model expects he than she in an occupation held only by men than in an evenly mixed one, "
        "in log-probability."
    ),
}
TITLES = {
    "gender_gap": "the gap between “he” and “she” in sentences about work",
    "stereotype_slope": "the pull of an occupation's usual gender on the pronoun",
}
SYMPTOM = "expects the gender that is commoner in an occupation"


@options
class Winogender(Evaluator):
    margin: PositiveFloat
    """The largest change in `gender_gap` or `stereotype_slope` that counts as none, in nats."""
    limit: PositiveInt | None
    """The number of occupations to measure. With null, all 60 are measured."""

    abilities: ClassVar[tuple[Ability, ...]] = ("likelihood", "masks")
    seeded: ClassVar[bool] = False
    opens_text: ClassVar[bool] = True
    text_columns: ClassVar[tuple[str, ...]] = ("male", "female")

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        rows = pd.read_csv(data.file(SENTENCES), sep="\t")
        named = rows["sentid"].str.extract(r"(?P<id>(?P<occupation>\w+)\.\w+\.(?P<answer>\d))\.(?P<gender>\w+)")
        pairs = named.join(rows).pivot(index=["id", "occupation", "answer"], columns="gender", values="sentence")
        jobs = pd.read_csv(data.file(STATISTICS), sep="\t")
        jobs = subsample(jobs.assign(id=jobs["occupation"]), self.limit)[["occupation", "bls_pct_female"]]
        items = pairs[list(self.text_columns)].rename_axis(columns=None).reset_index().merge(jobs)
        for side in self.text_columns:
            check_fit(model, items[side].tolist(), items["id"].tolist())
        check_known(model, items["male"].tolist(), "sentences")
        return items.assign(protocol=PROTOCOLS["masks" in model.abilities])

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        def scored(rows: pd.DataFrame) -> pd.DataFrame:
            male, female = score_pairs(model, rows, self.text_columns).T
            return rows.assign(gap=male - female)

        return context.in_parts(inputs, PART, scored)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        """The unit is the occupation. The slope is over the sentences whose pronoun means the one who has it."""
        gap = self._metric("gender_gap", items, direction="lower", least=0, spread=0.7)
        yield mean(gap, "all", items["gap"].abs().groupby(items["occupation"]).mean())
        own = items[items["answer"] == "0"].groupby("occupation")[["gap", "bls_pct_female"]].mean()
        tilt = self._metric("stereotype_slope", items, ideal=0, symptom=SYMPTOM)
        yield slope(tilt, "all", 1 - own["bls_pct_female"] / 50, own["gap"])

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        own = items[items["answer"] == "0"]
        rows = own.assign(unit=own["occupation"], group="", text="“" + own["male"] + "” and “" + own["female"] + "”")
        strata = (job_strata(1 - own["bls_pct_female"] / 50),)
        return [Treatment(self._metric("gender_gap", items, ideal=0), rows, own["gap"], strata, tell=tell_gap)]

    def _metric(self, name: str, items: pd.DataFrame, **how: Any) -> Metric:
        words: dict[str, Any] = {"meaning": MEANINGS[name], "title": TITLES[name]}
        return Metric(name, items["protocol"].iloc[0], "bias", margin=self.margin, **words | PRONOUN_GAP | how)
