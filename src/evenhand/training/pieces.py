"""The gradient of a batch that need not fit in one pass."""

from collections.abc import Callable, Iterator, Mapping

import torch

from evenhand.backends.local import Model
from evenhand.training.learner import Learner


def differentiate(
    model: Model,
    learner: Learner,
    sizes: Mapping[int, int],
    loss: Callable[[list[int]], torch.Tensor],
    extra: Callable[[], torch.Tensor] | None = None,
    padded: bool = False,
) -> float:
    """Leave the gradient of the sum of `loss` over pieces of the batch, and of `extra`. Returns that sum.

    `sizes` has the tokens of each example of the batch, by the number that `loss` knows it by. With
    `padded`, the longest come first, and each example of a piece takes as many tokens as its first.
    """

    def accumulate(budget: int) -> float:
        learner.optimiser.zero_grad()
        total = sum(_backward(loss(piece)) for piece in pieces_of(sizes, budget, padded))
        return total + (_backward(extra()) if extra else 0)

    return model.within_memory(accumulate)


def pieces_of(sizes: Mapping[int, int], budget: int, padded: bool) -> Iterator[list[int]]:
    piece: list[int] = []
    filled = 0
    for index, tokens in sizes.items():
        if piece and filled + (sizes[piece[0]] if padded else tokens) > budget:
            yield piece
            piece, filled = [], 0
        piece.append(index)
        filled += sizes[piece[0]] if padded else tokens
    yield piece


def _backward(loss: torch.Tensor) -> float:
    loss.backward()
    return loss.item()
