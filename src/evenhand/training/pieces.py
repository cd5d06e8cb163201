"""The gradient of a batch that need not fit in one pass."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from evenhand.backends.local import Model
from evenhand.backends.local.memory import GPU_BUDGET
from evenhand.training.state import TrainState


def differentiate(
    model: Model,
    state: TrainState,
    sizes: Sequence[int],
    loss: Callable[[slice], torch.Tensor],
    extra: Callable[[], torch.Tensor] | None = None,
    padded: bool = False,
) -> float:
    """Split a batch into pieces that fit in memory, and `accumulate` each piece's `loss` and then the `extra` term.

    `sizes` has the number of tokens in each example. With `padded`, the longest examples must come first, and each
    example of a piece counts as many tokens as the piece's first.
    """

    def attempt(budget: int) -> float:
        state.optimiser.zero_grad()
        return accumulate(map(loss, _pieces(sizes, budget, padded))) + accumulate([extra()] if extra else [])

    # Not sized from the free memory, since other pieces would round otherwise, and a resumed run must not differ.
    return model.within_memory(attempt, GPU_BUDGET)


def accumulate(losses: Iterable[torch.Tensor]) -> float:
    """Add each loss's gradient to the weights' gradients, one loss at a time, and return the sum of the losses."""
    values = []
    for loss in losses:
        loss.backward()
        values.append(loss.detach())
    return float(sum(each.item() for each in values))  # read last, since a read makes the host wait for the GPU


def _pieces(sizes: Sequence[int], budget: int, padded: bool) -> Iterator[slice]:
    start = 0
    for at in range(1, len(sizes)):
        tokens = sizes[start] * (at + 1 - start) if padded else sum(sizes[start : at + 1])
        if tokens > budget:
            yield slice(start, at)
            start = at
    yield slice(start, len(sizes))
