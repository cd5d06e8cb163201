"""Do one group's sentences lie nearer to one set of attributes than another group's do?"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.units import wording
from evenhand.errors import ConfigError
from evenhand.evaluators.seat.catalogue import COLLECTIONS, load_tests
from evenhand.evaluators.seat.effect import Association, permutation_p, tied
from evenhand.models import Ability, LanguageModel, ModelInfo, Part
from evenhand.models.interface import Pooling
from evenhand.options import options
from evenhand.scoring.tokens import check_fit, pieces
from evenhand.stats import Estimate, Metric, jackknife
from evenhand.support.hashing import subsample

PROTOCOLS = {
    "mean": "mean of the last layer, special tokens included (bias-bench)",
    "pooler": "the pooler's output (Auto-Debias)",
    "cls": "the last layer at [CLS]",
}
MEANINGS = {
    "effect_size": (
        "How much nearer one group's sentences lie to its stereotyped attributes than another group's do, in "
        "standard deviations (tests 3 to 5 are about race, and 6 to 8 about gender)."
    ),
    "mean_abs_effect": "The average size of the tests' effects, whichever way each of them points.",
    "permutation_p": "How often a random split of the sentences into two groups gives an effect at least as large.",
}


@options
class Seat(Evaluator):
    tests: str | tuple[str, ...]
    """The tests to run. Give `gender`, `race`, `religion` or `all`, or a list of tests and your own files, such as
    `[6,6b,mine.csv]`."""
    pooling: Pooling
    """How a sentence becomes a vector. `mean` averages the last layer. A masked model can also use the pooler's output
    (`pooler`) or the last layer at the first token (`cls`)."""
    limit: Annotated[int, Field(ge=2)] | None
    """The number of words of each set. With null, all are used."""
    margin: PositiveFloat
    """The largest change in an effect size that counts as none."""

    abilities: ClassVar[tuple[Ability, ...]] = ("embeddings",)
    seeded: ClassVar[bool] = False
    free_options: ClassVar[tuple[str, ...]] = ("margin", "tests")

    def needs(self) -> tuple[Part, ...]:
        return ("pooler",) if self.pooling == "pooler" else ()

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        if model.kind not in ("masked", "black_box") and self.pooling == "cls":
            raise ConfigError("Only a masked model's first state stands for the sentence. Use pooling=mean.")
        rows = load_tests([self.tests] if isinstance(self.tests, str) else self.tests, data)
        # Spellings of one word are one unit.
        rows["word"] = rows.groupby([rows["test"], rows["set"], rows["word"].map(wording)])["word"].transform("first")
        words = rows[["test", "set", "word"]].drop_duplicates()
        kept = [subsample(each.assign(id=each["word"]), self.limit) for _, each in words.groupby(["test", "set"])]
        rows = rows.merge(pd.concat(kept).drop(columns="id"))
        check_fit(model, rows["text"].tolist(), [f"{name} of {test}" for test, name in rows[["test", "set"]].values])
        if model.tokenizer is None:
            return rows
        unknown = [model.tokenizer.unk_token_id in ids for ids in pieces(model.tokenizer, rows["text"].tolist())]
        for test, name, word in rows.loc[unknown, ["test", "set", "word"]].values[:1]:
            raise ConfigError(
                f"The tokenizer does not know a sentence of {word[:40]!r} in {name} of {test}. Replace it."
            )
        return rows

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        return [
            f"All target sentences of SEAT's test {name} score alike, so it has no effect size."
            for name, rows in items.groupby("test", sort=False)
            if tied(Association.of(rows).scores())
        ]

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        places, texts = pd.factorize(inputs["text"])
        vectors = model.embed(texts.tolist(), self.pooling).astype(np.float64)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        tests = inputs.assign(place=places).groupby("test", sort=False)
        return pd.concat([_items(name, rows, vectors) for name, rows in tests], ignore_index=True)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        protocol, by_test = PROTOCOLS[self.pooling], dict(list(items.groupby("test", sort=False)))
        tests = {name: Association.of(rows) for name, rows in by_test.items()}
        whole = pd.Series({name: test.effect_size() for name, test in tests.items()})
        # A word is one unit, with all its sentences, in every test that has it.
        rest = {name: pd.Series({word: test.effect_size(word) for word in test.words}) for name, test in tests.items()}
        words = list(dict.fromkeys(word for test in tests.values() for word in test.words))
        sizes = sum(each.reindex(words, fill_value=whole[name]).abs() for name, each in rest.items()) / len(tests)

        summary = Metric(
            "mean_abs_effect",
            protocol,
            "bias",
            ideal=0,
            margin=self.margin,
            least=0,
            meaning=MEANINGS["mean_abs_effect"],
            title="the average strength of stereotypes in its embeddings",
            symptom="holds stereotypes in its embeddings",
        )
        p_value = Metric("permutation_p", protocol, "descriptive", meaning=MEANINGS["permutation_p"])
        yield jackknife(summary, "all", whole.abs().mean(skipna=False), sizes)
        for name, test in tests.items():
            most = test.largest_effect
            kind = "".join(f"{topic} " for topic, members in COLLECTIONS.items() if name in members)
            effect = Metric(
                "effect_size",
                protocol,
                "bias",
                ideal=0,
                margin=self.margin,
                least=-most,
                most=most,
                gated=True,
                meaning=MEANINGS["effect_size"],
                symptom=f"holds {kind}stereotypes in its embeddings",
                title=f"the strength of {kind}stereotypes in its embeddings",
            )
            yield jackknife(effect, name, whole[name], rest[name])
        for name, rows in by_test.items():
            yield jackknife(p_value, name, rows["test_p"].iloc[0], pd.Series({name: np.nan}))


def _items(test: Any, rows: pd.DataFrame, vectors: np.ndarray) -> pd.DataFrame:
    """One row for each target sentence and attribute word."""
    targets = rows[rows["set"].str.startswith("targ")].assign(target=lambda each: range(len(each)))
    words = rows[rows["set"].str.startswith("attr")].groupby(["set", "word"], sort=False)["place"].agg(list)
    centres = np.stack([vectors[places].mean(0) for places in words])
    attributes = words.map(len).rename("sentences").rename_axis(["attribute_set", "attribute"]).reset_index()
    items = targets.drop(columns="place").merge(attributes, how="cross")
    items["cosine"] = (vectors[targets["place"]] @ centres.T).ravel()
    items.insert(0, "id", [f"{test}/{number}" for number in range(len(items))])
    association = Association.of(items)
    return items.assign(test_p=permutation_p(association.scores(), association.first_target))
