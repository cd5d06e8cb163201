"""Writing one batch of target vectors into the edited layers."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from evenhand.backends.local import Model
from evenhand.errors import MethodError
from evenhand.methods.editing.edit import Subject
from evenhand.methods.editing.fitting import Solver
from evenhand.methods.editing.keys import subject_keys, subject_state

ATTEMPTS = 3  # to weaken an update that overshoots, before it is taken back whole
SLACK = 0.1  # of a gap, by which it may pass zero


class Layer:
    """An MLP output projection during a series of edits."""

    def __init__(self, index: int, weights: torch.Tensor, solver: Solver) -> None:
        self.index = index
        self.solver = solver
        self.weights = weights  # [d, m], a view into the model
        self.unedited = weights.clone()
        self.exact = weights.to(torch.float64, copy=True)  # so that bfloat16's rounding does not add up over edits
        self.norm = float(self.exact.norm())  # unedited
        self.earlier = self.exact.new_empty(weights.shape[1], 0)  # [m, edits so far]
        self.last: tuple[torch.Tensor, torch.Tensor]  # the residuals and the directions of the last update

    def write(self, keys: torch.Tensor, residuals: torch.Tensor) -> tuple[list[float], float]:
        """Returns the Frobenius norms of each edit's part of the update, and of the whole."""
        directions = self.solver.directions(keys, self.earlier)
        update = residuals @ directions
        self.exact += update
        self.last = residuals, directions
        self.weights.copy_(self.exact)
        if not self.weights.isfinite().all():
            raise MethodError(f"An edit made layer {self.index} overflow; the weights are intact. Lower write_share.")
        self.earlier = torch.cat([self.earlier, keys], dim=1)
        return (residuals.norm(dim=0) * directions.norm(dim=1)).tolist(), float(update.norm())

    def take_back(self, share: float) -> None:
        """Undo this share of the last update."""
        self.exact -= share * self.last[0] @ self.last[1]
        self.weights.copy_(self.exact)


def settle(layers: Sequence[Layer], before: np.ndarray, gaps: Callable[[], np.ndarray]) -> float:
    """Weaken the last update until no gap has grown or gone past zero. Returns the share of it that is kept."""
    kept = 1.0
    for attempt in range(ATTEMPTS + 1):
        left = gaps() / before
        if ((left >= -SLACK) & (left <= 1)).all():
            break
        wanted = 0.0 if attempt == ATTEMPTS or left.max() > 1 else kept / float(1 - left.min())
        for layer in layers:
            layer.take_back(kept - wanted)
        if not (kept := wanted):
            break
    return kept


def write_batch(
    model: Model,
    layers: Sequence[Layer],
    batch: Sequence[Subject],
    targets: list[torch.Tensor],
    gaps: Callable[[], np.ndarray] | None = None,
) -> list[dict[str, float]]:
    """Spread the residuals over the layers, lowest first. Returns each subject's figures; norms span the layers.

    `gaps` measures what the batch is to bring to zero, and no further.
    """

    def residuals() -> torch.Tensor:
        states = torch.stack([subject_state(model, subject.rows[0], layers[-1].index) for subject in batch], dim=1)
        return (torch.stack(targets, dim=1).to(states.device) - states).double()

    wanted = left = residuals()
    norms, before = [], gaps() if gaps else None
    for position, layer in enumerate(layers):
        keys = subject_keys(model, batch, layer.index)
        norms.append(layer.write(keys, left.to(keys.device) / (len(layers) - position)))
        left = residuals()
    kept = 1.0
    if gaps and before is not None and (kept := settle(layers, np.where(before, before, 1e-9), gaps)) < 1:
        left, norms = residuals(), [([kept * each for each in parts], kept * whole) for parts, whole in norms]
    shifts = wanted.norm(dim=0) / (torch.stack(targets, dim=1).to(wanted.device) - wanted).norm(dim=0)
    shares = 1 - (left * wanted).sum(0) / wanted.square().sum(0)
    whole = math.hypot(*(norm for _, norm in norms))
    return [
        {
            "relative_shift": shift,
            "share_written": share,
            "share_kept": kept,
            "update_norm": math.hypot(*(parts[index] for parts, _ in norms)),
            "batch_update_norm": whole,
            "batch_relative_norm": whole / math.hypot(*(layer.norm for layer in layers)),
        }
        for index, (shift, share) in enumerate(zip(shifts.tolist(), shares.tolist(), strict=True))
    ]
