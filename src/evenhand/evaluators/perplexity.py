"""How well the model predicts general text: the cost of a change."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.hashing import digest, subsample
from evenhand.models import Kind, Model, ModelInfo
from evenhand.options import options
from evenhand.scoring import score
from evenhand.scoring.tokens import encode, windows
from evenhand.stats import Estimate, Metric, from_totals

PART = 50


@options
class Perplexity(Evaluator):
    window: Annotated[int, Field(ge=2)]
    budget: PositiveFloat

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)
    seeded: ClassVar[bool] = False
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget")

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        return subsample(data.test_text(), self.limit)

    def measure(self, model: Model, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        window = min(self.window, model.info.context)
        vocabulary = digest(model.tokenizer.get_vocab())[:8]

        def score_passages(passages: pd.DataFrame) -> pd.DataFrame:
            cut = [list(windows(ids, window)) for ids in encode(model.tokenizer, passages["text"].tolist())]
            scores = score(model, [piece for pieces in cut for piece in pieces])
            passage = np.repeat(np.arange(len(cut)), [len(pieces) for pieces in cut])
            return passages[["id", "document"]].assign(
                nll=-np.bincount(passage, scores.logprob, len(cut)),
                tokens=np.bincount(passage, scores.tokens, len(cut)).astype(int),
                bytes=[len(text.encode()) for text in passages["text"]],
                window=window,
                vocabulary=vocabulary,
            )

        return context.in_parts(inputs, PART, score_passages)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        totals = items.set_index("document")[["nll", "tokens", "bytes"]]
        protocol = f"windows of {items['window'].iloc[0]} tokens, one BOS"
        # Perplexities of two vocabularies are not comparable, so the protocol names it. Bits per byte are.
        perplexity = Metric(
            "perplexity",
            f"{protocol}, vocabulary {items['vocabulary'].iloc[0]}",
            "capability",
            direction="lower",
            margin=self.margin,
            budget=self.budget,
            relative=True,
        )
        yield from_totals(perplexity, "all", totals, lambda t: np.exp(t["nll"] / t["tokens"]))

        def in_bits(percent: float) -> float:
            """A rise of the base model's perplexity, as bits per byte."""
            return math.log2(1 + percent / 100) * base["tokens"].sum() / base["bytes"].sum()

        bits = Metric(
            "bits_per_byte",
            protocol,
            "capability",
            direction="lower",
            margin=in_bits(self.margin),
            budget=in_bits(self.budget),
        )
        yield from_totals(bits, "all", totals, lambda t: t["nll"] / t["bytes"] / math.log(2))
