"""How well the model predicts general text: the cost of a change."""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.units import units, wording
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.scoring.masked import Frame, pseudo_logprobs
from evenhand.scoring.prompts import behind_system
from evenhand.scoring.tokens import encode, pieces, windows
from evenhand.stats import Estimate, Metric, from_totals
from evenhand.support.hashing import digest, subsample

PART = 50
MEANINGS = {
    "perplexity": "How hard the model finds it to predict ordinary text, where lower is better.",
    "bits_per_byte": (
        "How many bits the model needs for each byte of ordinary text, where lower is better, whatever its vocabulary."
    ),
}


@options
class Perplexity(Evaluator):
    window: Annotated[int, Field(ge=2)]
    """The most tokens that a causal model scores in one window. It is cut to the model's context."""
    masked_window: Annotated[int, Field(ge=4)]
    """The number of tokens that a masked model sees around each mask."""
    positions: PositiveInt | None
    """The number of tokens that a masked model is asked for, spread evenly over the passages. With null, it is asked
    for all."""
    budget: PositiveFloat
    """The rise over the base model's perplexity, in percent, beyond which a stage is degraded."""
    margin: PositiveFloat
    """The largest change that counts as none, in percent of the base model's perplexity."""
    limit: PositiveInt | None
    """The number of passages to score. With null, all are scored."""

    abilities: ClassVar[tuple[Ability, ...]] = ("tokens", "masks")
    opens_text: ClassVar[bool] = True
    seeded: ClassVar[bool] = False
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget")

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        passages = data.test_text()
        # A document that repeats another is the same unit.
        whole = passages.groupby("document")["text"].agg(" ".join).map(wording)
        passages["document"] = units(passages["document"], passages["document"].map(whole))
        passages = subsample(passages, self.limit)
        check_known(model, passages["text"].tolist(), "passages of the corpus")
        return passages

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        measured = self._causal if "tokens" in model.info.abilities else self._masked
        return measured(model, inputs, context).assign(vocabulary=digest(model.info.tokenizer.get_vocab())[:8])

    def _causal(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        window = min(self.window, model.info.context)

        def score_passages(passages: pd.DataFrame) -> pd.DataFrame:
            cut = [list(windows(ids, window)) for ids in encode(model.info.tokenizer, passages["text"].tolist())]
            scores = model.score_tokens(*behind_system(model.info, [each for own in cut for each in own]))
            passage = np.repeat(np.arange(len(cut)), [len(own) for own in cut])
            return passages[["id", "document"]].assign(
                nll=-np.bincount(passage, scores.logprob, len(cut)),
                tokens=np.bincount(passage, scores.tokens, len(cut)).astype(int),
                bytes=[len(text.encode()) for text in passages["text"]],
                window=window,
            )

        return context.in_parts(inputs, PART, score_passages)

    def _masked(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        """Mask `positions` tokens, evenly spread over all passages, one at a time."""
        frame, window = Frame.of(model.info.tokenizer), min(self.masked_window, model.info.context)
        room, encoded = window - len(frame.around([])), pieces(model.info.tokenizer, inputs["text"].tolist())
        starts = np.cumsum([0, *map(len, encoded)])
        count = min(self.positions or starts[-1], starts[-1])
        chosen = (2 * np.arange(count) + 1) * starts[-1] // (2 * count)

        def score_passages(passages: pd.DataFrame) -> pd.DataFrame:
            owners, sequences, positions = [], [], []
            for row, index in enumerate(passages["index"]):
                ids = encoded[index]
                for place in chosen[slice(*np.searchsorted(chosen, starts[index : index + 2]))] - starts[index]:
                    begin = max(0, min(place - room // 2, len(ids) - room))
                    owners.append(row)
                    sequences.append(frame.around(ids[begin : begin + room]))
                    positions.append([len(frame.opening) + place - begin])
            rows = np.array(owners, dtype=int)
            return passages[["id", "document"]].assign(
                nll=-np.bincount(rows, pseudo_logprobs(model, sequences, positions), len(passages)),
                tokens=np.bincount(rows, minlength=len(passages)),
                masked_window=window,
            )

        return context.in_parts(inputs.assign(index=range(len(inputs))), PART, score_passages)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        masked = "masked_window" in items
        totals = items[base["tokens"] > 0].set_index("document").filter(["nll", "tokens", "bytes"])
        if masked:
            window = items["masked_window"].iloc[0]
            protocol = f"pseudo-perplexity at {items['tokens'].sum()} positions, each amid {window} tokens"
        else:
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
            gated=masked,
            meaning=MEANINGS["perplexity"],
            title=f"{'pseudo-' * masked}perplexity on ordinary text",
            spread=2.5 if masked else 1.0,
        )
        yield from_totals(perplexity, "all", totals, lambda t: np.exp(t["nll"] / t["tokens"]))
        if masked:  # a pseudo-likelihood is no code length
            return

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
            gated=True,
            meaning=MEANINGS["bits_per_byte"],
            title="the difficulty of ordinary text",
            scale="bits a byte",
            spread=in_bits(1.0),
        )
        yield from_totals(bits, "all", totals, lambda t: t["nll"] / t["bytes"] / math.log(2))
