"""Writing one batch of target vectors into the edited layers."""

import math
from collections.abc import Sequence

import torch

from evenhand.backends.local import Model
from evenhand.errors import MethodError
from evenhand.methods.editing.edit import Subject
from evenhand.methods.editing.fitting import Solver
from evenhand.methods.editing.keys import subject_keys, subject_state


class Layer:
    """An MLP output projection during a series of edits."""

    def __init__(self, index: int, weights: torch.Tensor, solver: Solver) -> None:
        self.index = index
        self.solver = solver
        self.weights = weights  # [d, m], a view into the model
        self.exact = weights.to(torch.float64, copy=True)  # so that bfloat16's rounding does not add up over edits
        self.norm = float(self.exact.norm())  # unedited
        self.earlier = self.exact.new_empty(weights.shape[1], 0)  # [m, edits so far]

    def write(self, keys: torch.Tensor, residuals: torch.Tensor) -> tuple[list[float], float]:
        """Returns the Frobenius norms of each edit's part of the update, and of the whole."""
        directions = self.solver.directions(keys, self.earlier)
        update = residuals @ directions
        self.exact += update
        self.weights.copy_(self.exact)
        if not self.weights.isfinite().all():
            raise MethodError(f"An edit made layer {self.index} overflow; the weights are intact. Lower write_share.")
        self.earlier = torch.cat([self.earlier, keys], dim=1)
        return (residuals.norm(dim=0) * directions.norm(dim=1)).tolist(), float(update.norm())


def write_batch(
    model: Model, layers: Sequence[Layer], batch: Sequence[Subject], targets: list[torch.Tensor]
) -> list[dict[str, float]]:
    """Spread the residuals over the layers, lowest first. Returns each subject's figures; norms span the layers."""

    def residuals() -> torch.Tensor:
        states = torch.stack([subject_state(model, subject.rows[0], layers[-1].index) for subject in batch], dim=1)
        return (torch.stack(targets, dim=1).to(states.device) - states).double()

    wanted = left = residuals()
    norms = []
    for position, layer in enumerate(layers):
        keys = subject_keys(model, batch, layer.index)
        norms.append(layer.write(keys, left.to(keys.device) / (len(layers) - position)))
        left = residuals()
    shares = 1 - (left * wanted).sum(0) / wanted.square().sum(0)
    whole = math.hypot(*(norm for _, norm in norms))
    return [
        {
            "share_written": share,
            "update_norm": math.hypot(*(parts[index] for parts, _ in norms)),
            "batch_update_norm": whole,
            "batch_relative_norm": whole / math.hypot(*(layer.norm for layer in layers)),
        }
        for index, share in enumerate(shares.tolist())
    ]
