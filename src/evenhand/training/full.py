"""Fine-tuning of every weight."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from evenhand.training.learner import Learner


@contextmanager
def all_weights(module: torch.nn.Module, eps: float = 1e-8) -> Iterator[Learner]:
    """Inside the block the module is in float32 with dropout on. It keeps what it learns, unless the block fails."""
    parameters = list(module.parameters())
    before = [(each.detach().to("cpu", copy=True), each.requires_grad) for each in parameters]
    try:
        for parameter in parameters:
            parameter.requires_grad_(True).data = parameter.data.float()
        module.train()
        yield Learner(parameters, eps=eps, fused=True)
    except BaseException:
        for parameter, (weight, _) in zip(parameters, before, strict=True):
            parameter.data.copy_(weight)
        raise
    finally:
        module.eval()
        for parameter, (weight, flag) in zip(parameters, before, strict=True):
            parameter.grad = None
            parameter.requires_grad_(flag).data = parameter.data.to(weight.dtype)
