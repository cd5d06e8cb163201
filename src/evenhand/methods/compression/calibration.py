"""The general text that a compression is fitted to."""

from dataclasses import replace
from itertools import chain
from typing import Annotated

from pydantic import Field, PositiveInt

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import matrix, projections
from evenhand.component import Context
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.methods.general_text import sampled_text, sampling_work
from evenhand.models import ModelInfo
from evenhand.models.special_tokens import start_token
from evenhand.options import options
from evenhand.scoring.masked import Frame
from evenhand.scoring.tokens import pieces
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.hashing import digest

MOST_SAMPLED = 10_000  # tokens; sampling is slow, and serves only the starter corpus
COUNTED_PASSAGES = 200  # whose tokens stand for all in a dry run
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
        tokenizer, masked = model.tokenizer, model.info.kind == "masked"
        frame = Frame.of(tokenizer) if masked else Frame((start_token(tokenizer),), (), -1)
        room = min(self.length, model.info.context) - len(frame.around([]))
        if texts is None:
            parts = [ids[1:] for ids in sampled_text(model, min(self.samples * room, MOST_SAMPLED), context)]
        else:
            parts = pieces(tokenizer, [f"{text}\n" for text in texts])
        tokens = list(chain.from_iterable(parts))
        room = min(room, len(tokens))
        count = min(self.samples, len(tokens) // room)
        starts = [index * len(tokens) // count for index in range(count)]
        return [frame.around(tokens[start : start + room]) for start in starts]

    def planned(self, counter: WorkCounter, texts: list[str] | None) -> tuple[int, int, Work]:
        """About how many `windows` there will be, their length, and the work of sampling them."""
        length = min(self.length, counter.info.context)
        if texts is None:
            tokens: float = min(self.samples * length, MOST_SAMPLED)
        else:
            some = texts[:: 1 + len(texts) // COUNTED_PASSAGES]
            tokens = sum(map(len, pieces(counter.info.tokenizer, some))) * len(texts) / len(some)
        length = max(1, min(length, int(tokens)))
        sampling = sampling_work(counter, int(tokens)) if texts is None else Work()
        return max(1, min(self.samples, int(tokens // length))), length, sampling

    def layerwise_work(self, counter: WorkCounter, texts: list[str] | None, hessians: bool, head: bool = False) -> Work:
        """Each block reads the windows before and after its change. `hessians` are summed and then inverted.

        With `head`, the head reads them too, as in llmcompressor.
        """
        shape, (count, length, work) = counter.shape, self.planned(counter, texts)
        work += counter.passes(2 * count * length, 2 * count * length * head, length, length)
        held = count * length * shape.width * counter.itemsize + work.batch_memory
        if hessians:
            widths = [matrix(each).shape[1] for each in projections(counter.model.network).values()]
            # The inverse and the updates are in float64, whose products count as two.
            products = sum(count * length * width**2 + 2 * width**3 for width in widths) + shape.in_blocks * shape.inner
            work, held = (
                work + Work(products=products, streamed=COLUMN_BYTES * shape.in_blocks),
                held + 40 * shape.inner**2,
            )
        return replace(work, batch_memory=0).holding(held)


def facts_of(windows: list[list[int]]) -> dict[str, float | int | str]:
    return {"Calibration sequences": len(windows), "Tokens in each": len(windows[0])}
