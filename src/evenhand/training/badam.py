"""BAdam (Luo et al., 2024): Adam on one transformer block at a time, so that a large model is tuned on one GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.utils.hooks import RemovableHandle

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import architecture_of
from evenhand.results.partial import checksummed
from evenhand.support.files import remove
from evenhand.support.hashing import derive_seed
from evenhand.training.state import TrainState


def layer_of_visit(visit: int, layers: int, seed: int) -> int:
    """Return the block to train in a visit, which is a run of steps on one block.

    Each round of visits takes every block once, in a fresh random order.
    """
    rng = np.random.default_rng(derive_seed(seed, "blocks", visit // layers))
    return int(rng.permutation(layers)[visit % layers])


@contextmanager
def badam(model: Model, block_steps: int, seed: int, keep: bool = False) -> Iterator[TrainState]:
    """Train a frozen model's blocks in place. The weights are put back at the end, or with `keep` only on failure."""
    state = _BlockState(model, block_steps, seed)
    try:
        yield state
        if keep:
            state.originals.clear()
    finally:
        state.finish()
        for layer, originals in state.originals.items():
            for weight, original in zip(state.blocks[layer], originals, strict=True):
                weight.data.copy_(original)


class _BlockState(TrainState):
    """`parameters` is a float32 master copy of the active block, which is rounded into the model after each step."""

    def __init__(self, model: Model, block_steps: int, seed: int) -> None:
        super().__init__([])
        architecture, layers = architecture_of(model.info), model.info.layers
        self.blocks = [list(architecture.block(model.network, layer).parameters()) for layer in range(layers)]
        self.layer_of = partial(layer_of_visit, layers=layers, seed=seed)
        self.block_steps = block_steps
        self.originals: dict[int, list[torch.Tensor]] = {}  # on the CPU, by layer
        self.visit = -1
        self.active: list[torch.nn.Parameter] = []
        self.hooks: list[RemovableHandle] = []
        self.stored: set[int] = set()  # visits whose results are on disk

    def begin(self, step: int) -> None:
        if step // self.block_steps == self.visit:
            return
        self.finish()
        self.visit = step // self.block_steps
        self.active = self._opened(self.layer_of(self.visit))
        self._take([torch.nn.Parameter(weight.detach().to(torch.float32, copy=True)) for weight in self.active])
        for weight, master in zip(self.active, self.parameters, strict=True):
            weight.requires_grad_(True)
            self.hooks.append(weight.register_post_accumulate_grad_hook(partial(_hand_over, master)))

    def update(self, lr: float) -> None:
        super().update(lr)
        self._publish()

    def save(self, folder: Path, losses: list[float]) -> None:
        """Write each resting block once per visit, and delete its older file when no saved state needs it."""
        needed = self._resting_visits(self.visit)
        for visit in needed - self.stored:
            with checksummed(_file(folder, visit)) as draft:
                weights = self.blocks[self.layer_of(visit)]
                save_file({str(index): weight.detach().contiguous() for index, weight in enumerate(weights)}, draft)
        super().save(folder, losses)
        for visit in self.stored - needed:
            remove(_file(folder, visit))
        self.stored = needed

    def resume(self, folder: Path) -> list[float]:
        losses = super().resume(folder)
        self._publish()
        self.stored = self._resting_visits(self.visit)
        for visit in self.stored:
            tensors = load_file(_file(folder, visit))
            for index, weight in enumerate(self._opened(self.layer_of(visit))):
                weight.data.copy_(tensors[str(index)])
        return losses

    def finish(self) -> None:
        for hook in self.hooks:
            hook.remove()
        for weight in self.active:
            weight.requires_grad_(False)
            weight.grad = None
        self.active, self.hooks = [], []
        self._take([])

    def _opened(self, layer: int) -> list[torch.nn.Parameter]:
        """Back up a block's weights if that is not yet done, and return them to be changed."""
        if layer not in self.originals:
            self.originals[layer] = [weight.detach().to("cpu", copy=True) for weight in self.blocks[layer]]
        return self.blocks[layer]

    def _publish(self) -> None:
        for weight, master in zip(self.active, self.parameters, strict=True):
            weight.data.copy_(master.data)

    def _other_files(self, folder: Path, steps: int) -> list[Path]:
        return [_file(folder, visit) for visit in self._resting_visits((steps - 1) // self.block_steps)]

    def _resting_visits(self, active: int) -> set[int]:
        """The latest visit of each tuned block but the active one."""
        latest = {self.layer_of(visit): visit for visit in range(active + 1)}
        return set(latest.values()) - {active}


def _hand_over(master: torch.Tensor, weight: torch.Tensor) -> None:
    """Move a gradient to the master copy, so that the pieces of a batch add up in float32."""
    if weight.grad is not None:
        master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
        weight.grad = None


def _file(folder: Path, visit: int) -> Path:
    return folder / f"visit-{visit}.safetensors"
