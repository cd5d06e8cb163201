"""Fine-tuning of every weight."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from evenhand.training.state import TrainState


@contextmanager
def all_weights(module: torch.nn.Module, eps: float = 1e-8) -> Iterator[TrainState]:
    """Inside the block the module is in float32 with dropout on. It keeps what it learns, unless the block fails."""
    parameters = list(module.parameters())
    before = [(each.dtype, each.requires_grad) for each in parameters]
    with restored_on_failure(parameters):
        try:
            for parameter in parameters:
                parameter.requires_grad_(True).data = parameter.data.float()
            module.train()
            yield TrainState(parameters, eps=eps, fused=True)
        finally:
            module.eval()
            for parameter, (dtype, flag) in zip(parameters, before, strict=True):
                parameter.grad = None
                parameter.requires_grad_(flag).data = parameter.data.to(dtype)


@contextmanager
def restored_on_failure(weights: Sequence[torch.Tensor]) -> Iterator[None]:
    """Keep a copy of the weights in main memory, and put it back if the block fails."""
    originals = [weight.detach().to("cpu", copy=True) for weight in weights]
    try:
        yield
    except BaseException:
        for weight, original in zip(weights, originals, strict=True):
            weight.data.copy_(original)
        raise
