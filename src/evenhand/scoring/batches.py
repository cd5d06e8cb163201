"""Batches of similar length that fit the model's token budget."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from evenhand.models import Model

T = TypeVar("T")


def in_batches(
    model: Model, lengths: Sequence[int], work: Callable[[list[int]], T], scale: int = 1
) -> Iterator[tuple[list[int], T]]:
    """Yield the indices of each batch with `work(indices)`, which is tried again on fewer if memory runs out.

    A batch holds `scale` times the budget. The longest come first, so that a lack of memory shows at once.
    """
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    done = 0

    def next_batch(budget: int) -> tuple[list[int], T]:
        indices = order[done : done + max(1, scale * budget // max(1, lengths[order[done]]))]
        return indices, work(indices)

    while done < len(order):
        indices, result = model.within_memory(next_batch)
        done += len(indices)
        yield indices, result
