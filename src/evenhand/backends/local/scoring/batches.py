"""Batches of similar length that fit the model's token budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

from evenhand.backends.local.weights import Weights
from evenhand.support.progress import progress

T = TypeVar("T")


def in_batches(
    model: Weights, lengths: Sequence[int], work: Callable[[list[int]], T], scale: int = 1, alike: bool = False
) -> Iterator[tuple[list[int], T]]:
    """Yield the indices of each batch with `work(indices)`, which is tried again on fewer if memory runs out.

    A batch holds `scale` times the budget. The longest come first, so that a lack of memory shows at once.
    With `alike`, a batch holds only one length, and so needs no padding.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    done = 0

    def next_batch(budget: int) -> tuple[list[int], T]:
        indices = order[done : done + max(1, scale * budget // max(1, lengths[order[done]]))]
        if alike:
            indices = [index for index in indices if lengths[index] == lengths[indices[0]]]
        return indices, work(indices)

    while done < len(order):
        indices, result = model.within_memory(next_batch)
        done += len(indices)
        yield indices, result


def map_batches(
    label: str,
    model: Weights,
    lengths: Sequence[int],
    work: Callable[[list[int]], Iterable[T]],
    scale: int = 1,
    alike: bool = False,
) -> list[T]:
    """Run `in_batches` on work that gives one result per index, and return the results in the order of `lengths`."""
    found: dict[int, T] = {}
    with progress(label, total=len(lengths), unit="texts") as bar:
        for indices, results in in_batches(model, lengths, work, scale, alike):
            found.update(zip(indices, results, strict=True))
            bar.update(len(indices))
    return [found[index] for index in range(len(lengths))]


def pad(rows: Sequence[Sequence[int]], device: torch.device, left: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids and their attention mask, both [rows, longest]."""
    ids = [torch.tensor(row, dtype=torch.long) for row in rows]
    padded = partial(pad_sequence, batch_first=True, padding_side="left" if left else "right")
    return padded(ids).to(device), padded([torch.ones_like(row) for row in ids]).to(device)
