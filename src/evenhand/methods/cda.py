"""Counterfactual data augmentation: go on pre-training on text beside a copy with the groups swapped."""

import random
from dataclasses import dataclass
from itertools import compress
from typing import ClassVar

import pandas as pd
import regex
from pydantic import PositiveInt

from evenhand.backends.local import Model
from evenhand.component import Context, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.strength import Scalable
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact, loss_curve
from evenhand.scoring.masked import encode_masked
from evenhand.scoring.tokens import encode, pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import digest, subsample
from evenhand.support.words import any_of, sentences_of
from evenhand.training import Training, check_trainable, fine_tuned
from evenhand.training.work import fine_tuning

MOST_TOKENS = 128  # a longer "sentence" is a list or a table
_LAYOUTS = [("first", "second")]


@dataclass(frozen=True)
class Swaps:
    rows: list[list[str]]  # counterparts, in lower case

    def swapped(self, texts: list[str], seed: int) -> list[str]:
        """Replace each listed word by a counterpart from the first row that has it.

        All the words of one text move on by the same number of columns, which is drawn at random.
        """
        rng = random.Random(seed)
        return self._moved(texts, [rng.random() for _ in texts])

    def all_copies(self, texts: list[str]) -> list[list[str]]:
        """List every result that `swapped` can give. A row has at most three words, so there are at most two."""
        return [self._moved(texts, [draw] * len(texts)) for draw in (0, 0.5)[: max(map(len, self.rows)) - 1]]

    def _moved(self, texts: list[str], draws: list[float]) -> list[str]:
        places = {word: (row, at) for row in reversed(self.rows) for at, word in enumerate(row)}
        pattern = any_of(places)

        def swap(text: str, draw: float) -> str:
            def counterpart(found: regex.Match[str]) -> str:
                row, at = places.get(found[0].lower(), ([found[0]], 0))
                other = row[(at + 1 + int(draw * (len(row) - 1))) % len(row)]
                return other.upper() if found[0].isupper() else other.capitalize() if found[0][0].isupper() else other

            return pattern.sub(counterpart, text)

        return list(map(swap, texts, draws))


@dataclass(frozen=True)
class Inputs:
    swaps: Swaps
    sentences: list[str]
    too_long: int


@options
class Cda(Scalable):
    swaps: str | None
    """A file of the words to swap, with the columns `first`, `second` and optionally `third`. With null, 40
    model-written pairs for gender are used."""
    text: str | None
    """A file of text from which the sentences are taken. With null, they come from the corpus's calibration part."""
    sentences: PositiveInt
    """The most sentences to train on. Each is used together with its swapped copy."""
    tuning: Training
    """These options control the fine-tune. LoRA is the default at any model size, because bfloat16 rounds BAdam's few
    small steps away."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked")

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        check_trainable(model)
        self.tuning.check(model)
        read = data.table if self.swaps else data.starter_table
        table = read(self.swaps or "gender_swaps.csv", _LAYOUTS, ["third"]).drop(columns="line")
        swaps = Swaps([[word.lower() for word in row if word] for row in table.to_numpy()])
        passages = data.own_text(self.text) if self.text else data.calibration_text()
        if passages is None:
            raise ConfigError("The starter corpus has no text to train on. Use corpus=wikitext2, or name a text.")
        listed = any_of(word for row in swaps.rows for word in row)
        distinct = dict.fromkeys(each.strip() for passage in passages["text"] for each in sentences_of(passage))
        found = list(filter(listed.search, distinct))
        if data.holds_out:  # a swap can turn another sentence into a held-out one
            unseen = zip(*map(data.unseen, swaps.all_copies(found)), strict=True)
            found = list(compress(found, map(all, unseen)))
        most = min(MOST_TOKENS, model.context // 2)  # the copy may be longer
        fit = [text for text, ids in zip(found, pieces(model.tokenizer, found), strict=True) if len(ids) <= most]
        if not fit:
            raise ConfigError(
                f"No sentence of up to {most} tokens has a word to swap. Use other swaps or another text."
            )
        chosen = subsample(pd.DataFrame({"id": map(digest, fit), "text": fit}), self.sentences)
        return Inputs(swaps, chosen["text"].tolist(), len(found) - len(fit))

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        lengths = [1 + len(ids) for ids in pieces(counter.info.tokenizer, inputs.sentences)]
        return fine_tuning(counter, 2 * lengths, self.tuning)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        table = pd.DataFrame({"text": inputs.sentences, "copy": inputs.swaps.swapped(inputs.sentences, context.seed)})
        texts = [*table["text"], *table["copy"]]
        sequences = (encode if model.info.kind == "causal" else encode_masked)(model.tokenizer, texts)
        with fine_tuned(model, sequences, self.tuning, context.seed, context.scratch, keep=True) as losses:
            artifacts = [
                Artifact("sentences", "Sentences and their copies", table, sensitive=True),
                loss_curve("Fine-tune", losses),
            ]
        facts: dict[str, float | int | str] = {"Sentences": len(table), "Left out as too long": inputs.too_long}
        return Outcome(artifacts, facts, texts, warnings=self.tuning.warnings(model, len(sequences)))
