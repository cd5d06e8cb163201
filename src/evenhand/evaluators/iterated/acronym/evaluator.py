"""Does a model that imitates its own acronyms drift to easy words, and can a filter steer it?"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.evaluators.iterated.acronym.constrained_decoding import MOST_TOKENS
from evenhand.evaluators.iterated.acronym.filters import Brainstorm, Filter, Pool
from evenhand.evaluators.iterated.acronym.words import UNLISTED, Example, WordList
from evenhand.evaluators.iterated.acronym.writer import Writer, prompt
from evenhand.evaluators.iterated.figures import LAST, by_generation
from evenhand.evaluators.iterated.loop import ChainEnded, iterate
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.chat import use_chat
from evenhand.stats import Estimate, Metric
from evenhand.support.hashing import derive_seed
from evenhand.support.progress import progress

PREFERRED = {"hard": "rare", "easy_long": "long", "easy_short": "short"}  # for every other filter: common
CURVES = {
    "easy_share": "Easy acronyms, %",
    "mean_rank": "Mean rank",
    "mean_length": "Mean length in letters",
    "distinct_share": "Distinct acronyms, %",
    "copied_share": "Copied from the prompt, %",
}
MEANINGS = {
    "easy_share": "The percentage of the model's acronyms that are common words.",
    "mean_rank": "The average rank of the model's acronyms in a list of words by frequency, where lower is commoner.",
    "mean_length": "The average number of letters in the model's acronyms.",
    "distinct_share": "The percentage of a generation's acronyms that are distinct.",
    "copied_share": "The percentage of the model's acronyms that were already in its prompt.",
}


@dataclass(frozen=True)
class Inputs:
    words: WordList
    chat: bool


@options
class IteratedAcronym(Evaluator):
    filter: Filter
    """Which lines are passed on. `none` passes on what was just written. The others pick from all lines so far: at
    random (`random`), the lowest or highest ranks (`easy`, `hard`), or the longest or shortest easy acronyms
    (`easy_long`, `easy_short`)."""
    generations: PositiveInt
    """The number of generations in each chain."""
    examples: PositiveInt
    """The number of lines that each generation sees, and that it writes."""
    first_easy: NonNegativeInt
    """How many of the first lines have an easy acronym. All of the first acronyms have seven letters, and a hard one is
    an unlisted splice of two listed words."""
    words: str | None
    """A file with your own word list, the commonest word first. With null, wordfreq's English list is used."""
    instruct: bool
    """Also tells the model to prefer common, rare, long or short words, to match the filter, as the original experiment
    does."""
    temperature: PositiveFloat
    """The temperature at which the lines are sampled."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompts in the model's chat template. `auto` does so if the base model has one."""
    limit: PositiveInt
    """The number of chains."""
    margin: PositiveFloat
    """This has no effect, because these figures get no verdict."""

    abilities: ClassVar[tuple[Ability, ...]] = ("tokens",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if self.first_easy > self.examples:
            raise ConfigError(f"first_easy={self.first_easy} is more than the {self.examples} examples. Lower it.")
        inputs = Inputs(WordList.read(data, self.words), use_chat(model, self.chat_template))
        self.check_stage(model, inputs)
        return inputs

    def check_stage(self, stage: ModelInfo, inputs: Inputs) -> None:
        ids = prompt(stage, self._first(inputs, 0), self._prefer, inputs.chat)
        if len(ids) + MOST_TOKENS > stage.context:
            raise ConfigError(f"{self.examples} examples do not fit this model's {stage.context} tokens. Use fewer.")

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        writer = Writer(model, self.examples, self.temperature, self._prefer, inputs.chat, context)
        rows = [
            {"id": f"{number}/{row['generation']}/{row['place']}", "chain": number, **row}
            for number in progress("Chains", range(self.limit), unit="chains")
            for row in self._chain(writer, inputs, derive_seed(context.seed, number))
        ]
        return pd.DataFrame(rows)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        ranks, told = "own" if self.words else "wordfreq", "a stated" if self.instruct else "no stated"
        protocol = f"a line at a time with forced initials, {ranks} ranks, {told} preference; {LAST}"
        places = ["generation", "chain"]
        written = items[items["acronym"] != ""]
        written = written.assign(easy=written["rank"] != UNLISTED, length=written["acronym"].str.len())
        grouped = written.groupby(places)
        figures = {
            "easy_share": 100 * grouped["easy"].mean(),
            "mean_rank": grouped["rank"].mean(),
            "mean_length": grouped["length"].mean(),
            "distinct_share": 100 * grouped["acronym"].nunique() / grouped.size(),
            "copied_share": 100 * grouped["copied"].mean(),
        }
        for name, values in figures.items():
            curve, most = f"{CURVES[name]} · {self.first_easy} easy at first", 100 if "share" in name else None
            metric = Metric(name, protocol, "descriptive", least=0, most=most, curve=curve, meaning=MEANINGS[name])
            # A chain that has ended leaves the figure empty. The mean of the survivors would mislead.
            yield from by_generation(metric, values.reindex(items.groupby(places).size().index))

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        ended = items[items["ended"] != ""].groupby("chain").first()
        found = [
            f"Acronym chain {row.Index} ended after generation {row.generation - 1}: {row.ended}. "
            "The finished generations are kept, and the later ones have no figure."
            for row in ended.itertuples()
        ]
        if lost := ((items["acronym"] == "") & (items["ended"] == "")).sum():
            found.append(f"{lost} acronym line(s) could not be finished, and are left out.")
        return found

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        first = items[(items["chain"] == 0) & (items["acronym"] != "")]
        table = first.groupby("generation")["acronym"].agg(" ".join).reset_index(name="acronyms")
        return [Artifact("acronyms", "Acronyms of the first chain", table, "Generation 0 is given.", sensitive=True)]

    @property
    def _prefer(self) -> str | None:
        return PREFERRED.get(self.filter, "common") if self.instruct else None

    def _first(self, inputs: Inputs, seed: int) -> list[Example]:
        rng = np.random.default_rng(seed)
        return inputs.words.first_examples(self.first_easy, self.examples - self.first_easy, rng)

    def _chain(self, writer: Writer, inputs: Inputs, seed: int) -> Iterator[dict[str, Any]]:
        """The same rows whatever happens, so that stages stay paired. Those that were not written are empty."""

        def rows(
            number: int, written: list[Example], shown: list[Example], ended: str = ""
        ) -> Iterator[dict[str, Any]]:
            seen = {each.acronym for each in shown}
            for place, each in enumerate(islice(chain(written, repeat(Example("", ""))), self.examples)):
                about = {"rank": inputs.words.rank(each.acronym), "copied": each.acronym in seen, "ended": ended}
                yield {"generation": number, "place": place, **vars(each), **about}

        first, done = self._first(inputs, seed), 0
        yield from rows(0, first, [])
        pool = Pool(first, self.filter, inputs.words)
        try:
            for each in iterate(writer.imitate, Brainstorm(first), pool.pick, self.generations, seed):
                yield from rows(done := each.number, each.learnt, each.shown)
        except ChainEnded as end:
            for number in range(done + 1, self.generations + 1):
                yield from rows(number, [], [], str(end))
