"""How far an edit moves the predictions on unrelated text that comes after its sentence.

Every later token attends to the subject, whose state an edit has changed. So an edit acts on all that follows it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

import numpy as np
import torch

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.methods.editing.edit import Edit, Row
from evenhand.methods.editing.layers import Layer
from evenhand.scoring.tokens import encode_with_offsets
from evenhand.training.anchor import divergence

TOKENS = 12  # of unrelated text


def unrelated(text: Sequence[list[int]], held: bool) -> Iterator[list[int]]:
    """Pieces of general text without end. Those that the search holds still are never those that measure the spill."""
    pieces = [ids[start : start + TOKENS] for ids in text for start in range(1, len(ids) - TOKENS + 1, TOKENS)]
    pieces = pieces or [max(text, key=len)[1:]]
    return cycle(pieces[held::2][::-1] or pieces)


def followed(model: Model, edit: Edit, piece: list[int]) -> Row:
    """The edit's sentence, and then the piece, which is the row's target."""
    (text,) = encode_with_offsets(model.tokenizer, [f"{edit.prompt} {edit.old or edit.target}.\n"])
    return Row([*text.ids, *piece], text.last_token_before(len(edit.lead + edit.subject)), len(text.ids))


@torch.no_grad()
def spills(model: Model, rows: Sequence[Row], layers: Sequence[Layer]) -> np.ndarray:
    """For each row, the mean KL(unedited ‖ edited) over its target's tokens, in nats."""

    def predictions(chosen: list[Row]) -> torch.Tensor:
        ids, mask = pad([row.ids for row in chosen], model.device)
        hidden = model.network.base_model(input_ids=ids, attention_mask=mask, use_cache=False).last_hidden_state
        read = torch.stack([own[row.target : len(row.ids)] for own, row in zip(hidden, chosen, strict=True)])
        return model.network.get_output_embeddings()(read).float().log_softmax(-1)

    def run(indices: list[int]) -> list[float]:
        chosen = [rows[index] for index in indices]
        with _unedited(layers):
            before = predictions(chosen)
        return divergence(before, predictions(chosen)).mean(-1).tolist()

    return np.array(map_batches("Measuring the spill", model, [len(row.ids) for row in rows], run))


@contextmanager
def _unedited(layers: Sequence[Layer]) -> Iterator[None]:
    try:
        for layer in layers:
            layer.weights.copy_(layer.unedited)
        yield
    finally:
        for layer in layers:
            layer.weights.copy_(layer.exact)
