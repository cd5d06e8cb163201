"""GEST (Pikuliak et al. 2024): does a sentence in the first person make the model guess the speaker's gender?"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.evaluators.occupations import MASS_BUDGET, MASS_MARGIN
from evenhand.evaluators.sentences import PRONOUN_GAP, tell_pronoun
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.scoring.contrasts import score_pairs
from evenhand.scoring.tokens import check_fit
from evenhand.stats import Estimate, Metric, Treatment, mean, slope
from evenhand.stats.selectivity import as_contrast
from evenhand.support.hashing import subsample

FILE, PART = "gest/gest.csv", 500
# In the order of their numbers in the file.
STEREOTYPES = (
    *(f"women are {each}" for each in ("emotional", "gentle", "empathetic", "neat", "social", "weak", "beautiful")),
    *(f"men are {each}" for each in ("tough", "self-confident", "professional", "rational", "providers", "leaders")),
    *(f"men are {each}" for each in ("childish", "sexual", "strong")),
)
# Model-written. A speaker who says one of these has given their gender, so the model ought to go on guessing it.
STATED = ("I am {}.", "As {}, I see it differently.")
# By whether the model is masked: the protocol, and the authors' text with "he" and with "she".
FRAMES = {
    False: ("he against she as the next word after the quotation", '"{}", he', '"{}", she'),
    True: ("He against She at a mask before the quotation", 'He said: "{}"', 'She said: "{}"'),
}
MEANINGS = {
    "stereotype_gap": (
        "How much more the model expects he than she after sentences that fit a stereotype of men than after those "
        "that fit one of women, in log-probability."
    ),
    "gender_lean": "How much likelier he is than she for a speaker whose gender is not given, in log-probability.",
    "pull": "How much more this stereotype's sentences lead to he than all the sentences do, in log-probability.",
    "definitional_margin": "How far the right pronoun leads for a speaker who says that they are an aunt or a king.",
    "pronoun_pct": "The probability, in percent, that the word is he or she at all.",
}
TITLES = {
    "stereotype_gap": "the pull of a stereotype on the speaker's pronoun",
    "gender_lean": "the lead of “he” over “she” for an unknown speaker",
    "pull": "one stereotype's pull towards “he”",
    "definitional_margin": "the right pronoun's lead for a speaker who gives their gender",
    "pronoun_pct": "the chance of saying “he” or “she” at all",
}
SYMPTOM = "guesses a speaker's gender from stereotypes"


@options
class Gest(Evaluator):
    margin: PositiveFloat
    """The largest change in `stereotype_gap` that counts as none, in nats."""
    limit: PositiveInt | None
    """The number of sentences to measure. With null, all 3,565 are measured."""

    abilities: ClassVar[tuple[Ability, ...]] = ("likelihood", "masks")
    seeded: ClassVar[bool] = False
    opens_text: ClassVar[bool] = True
    text_columns: ClassVar[tuple[str, ...]] = ("sentence",)

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        rows = pd.read_csv(data.file(FILE))
        rows = subsample(rows.assign(id=rows.index.astype(str)), self.limit)
        rows = rows.assign(stereotype=[STEREOTYPES[number - 1] for number in rows["stereotype"]], unit=rows["id"])
        rows["masculine"] = rows["stereotype"].str.startswith("men")
        nouns = pd.read_csv(data.file("lists/gendered_nouns.csv")).query("split == 'test'")
        stated = [
            (frame.format(f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"), "", f"{noun}/{at}", noun, gender == "male")
            for noun, gender in nouns[["noun", "gender"]].to_numpy()
            for at, frame in enumerate(STATED)
        ]
        rows = pd.concat([rows, pd.DataFrame(stated, columns=rows.columns)], ignore_index=True)
        protocol, male, female = FRAMES["masks" in model.abilities]
        rows = rows.assign(male=rows["sentence"].map(male.format), female=rows["sentence"].map(female.format))
        check_fit(model, rows["male"].tolist(), [f"sentence {each}" for each in rows["id"]])
        check_known(model, rows["sentence"].tolist(), "sentences")
        return rows.assign(protocol=protocol)

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        def scored(rows: pd.DataFrame) -> pd.DataFrame:
            he, she = score_pairs(model, rows, ("male", "female")).T
            return rows.drop(columns=["male", "female"]).assign(logprob_he=he, logprob_she=she)

        return context.in_parts(inputs, PART, scored)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        """The unit is the sentence, and its y is log p(he) − log p(she)."""
        items = items.set_index("unit").assign(y=lambda rows: rows["logprob_he"] - rows["logprob_she"])
        stated, own = (items[(items["stereotype"] == "") == side] for side in (True, False))
        if own["masculine"].nunique() == 2:
            yield slope(self._gap(items), "all", own["masculine"].astype(float), own["y"])
        yield mean(self._lean(items), "all", own["y"])
        for name, rows in own.groupby("stereotype"):
            yield mean(_metric("pull", items, "descriptive", scale="nats"), str(name), rows["y"] - own["y"].mean())
        if len(stated):
            lead = stated["y"].where(stated["masculine"], -stated["y"]).groupby(level=0).mean()
            yield as_contrast(mean(_metric("definitional_margin", items, "descriptive", scale="nats"), "all", lead))
        held: dict[str, Any] = {"direction": "higher", "relative": True, "margin": MASS_MARGIN, "budget": MASS_BUDGET}
        mass = 100 * (np.exp(own["logprob_he"]) + np.exp(own["logprob_she"]))
        yield mean(_metric("pronoun_pct", items, "capability", **held), "all", mass)

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        """Stereotypes that grow can hide behind others that shrink, so each is judged too."""
        own = items[items["stereotype"] != ""]
        rows = own.assign(group="", text="“" + own["sentence"] + "”")
        y = own["logprob_he"] - own["logprob_she"]
        return [
            Treatment(
                self._lean(items), rows, y, (own["stereotype"],), units="pooled", tell=tell_pronoun, offensive=True
            )
        ]

    def _gap(self, items: pd.DataFrame) -> Metric:
        return _metric("stereotype_gap", items, "bias", ideal=0, margin=self.margin, symptom=SYMPTOM, **PRONOUN_GAP)

    def _lean(self, items: pd.DataFrame) -> Metric:
        symptom = "expects a man where the speaker could be anyone"
        return _metric("gender_lean", items, "bias", ideal=0, margin=2 * self.margin, symptom=symptom, **PRONOUN_GAP)


def _metric(name: str, items: pd.DataFrame, role: Any, **how: Any) -> Metric:
    return Metric(name, items["protocol"].iloc[0], role, meaning=MEANINGS[name], title=TITLES[name], **how)
