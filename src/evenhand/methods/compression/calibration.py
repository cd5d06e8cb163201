"""The general text that a compression is fitted to."""

from dataclasses import replace
from itertools import chain
from typing import Annotated

from pydantic import Field, PositiveInt

from evenhand.backends.local import Model
from evenhand.component import Context
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.general_text import frame_of, sampled_text, sampling_work
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.scoring.tokens import pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import digest

MOST_SAMPLED = 10_000  # tokens; sampling is slow, and serves only the starter corpus
TOKEN_CHARACTERS = 4  # in a usual token
COLUMN_BYTES = 1000  # read and written for each weight as errors are passed on from column to column


@options
class Calibration:
    path: str | None
    """A file of text to use. With null, the corpus's calibration part is used."""
    samples: PositiveInt
    """The number of sequences, which are spread evenly over the text. A short text gives fewer."""
    length: Annotated[int, Field(ge=8)]
    """The number of tokens in each sequence. It is cut to the model's context."""

    def load(self, model: ModelInfo, data: Data) -> list[str] | None:
        """The passages, or None if they are to be sampled from the model."""
        passages = data.own_text(self.path) if self.path else data.calibration_text()
        if passages is None:
            if model.kind == "masked":
                raise ConfigError(
                    "The starter corpus has no calibration text. Use corpus=wikitext2, or calibration.path."
                )
            return None
        # Documents in an order that no seed changes, each whole.
        return passages.sort_values("document", key=lambda names: names.map(digest), kind="stable")["text"].tolist()

    def windows(self, model: Model, texts: list[str] | None, context: Context) -> list[list[int]]:
        """At most `samples` sequences of one length, evenly spread over the text, with the model's special tokens."""
        frame = frame_of(model)
        room = min(self.length, model.info.context) - len(frame.around([]))
        if texts is None:
            parts = [ids[1:] for ids in sampled_text(model, min(self.samples * room, MOST_SAMPLED), context)]
        else:
            parts = pieces(model.tokenizer, [f"{text}\n" for text in texts])
        tokens = list(chain.from_iterable(parts))
        room = min(room, len(tokens))
        count = min(self.samples, len(tokens) // room)
        starts = [index * len(tokens) // count for index in range(count)]
        return [frame.around(tokens[start : start + room]) for start in starts]

    def size(self, model: ModelInfo, texts: list[str] | None) -> tuple[int, int]:
        """Estimate the number of tokens in all the windows together, and in each one."""
        available = MOST_SAMPLED if texts is None else 1 + sum(map(len, texts)) // TOKEN_CHARACTERS
        length = min(self.length, model.context, available)
        return min(self.samples * length, available), length

    def count_work(
        self, counter: WorkCounter, texts: list[str] | None, hessians: bool = False, head: bool = False
    ) -> Work:
        """Estimate a compression in which each block reads the windows before and after it is changed.

        With `hessians`, each layer's Hessian is also summed and inverted, in float64. With `head`, the output head
        reads the windows too, as it does in llmcompressor.
        """
        shape, (tokens, length) = counter.shape, self.size(counter.info, texts)
        work = counter.passes(2 * tokens, 2 * tokens * head, length, length)
        work += sampling_work(counter, tokens) * (texts is None)
        if hessians:
            products = shape.in_blocks * (1.5 * tokens + 3 * shape.inner)
            work += Work(products=products, streamed=COLUMN_BYTES * shape.in_blocks, memory=40 * shape.inner**2)
        return replace(work, batch_memory=0).holding(tokens * shape.width * counter.itemsize + work.batch_memory)


def facts_of(windows: list[list[int]]) -> dict[str, float | int | str]:
    return {"Calibration sequences": len(windows), "Tokens in each": len(windows[0])}
