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
from evenhand.training.learner import Learner


def layer_of_turn(turn: int, layers: int, seed: int) -> int:
    """A turn is one block's run of steps. Each round of turns visits every block once, in a fresh random order."""
    rng = np.random.default_rng(derive_seed(seed, "blocks", turn // layers))
    return int(rng.permutation(layers)[turn % layers])


@contextmanager
def badam(model: Model, block_steps: int, seed: int, keep: bool = False) -> Iterator[Learner]:
    """Tune the blocks of a frozen model in place. Their weights are put back afterwards, or with `keep` on failure."""
    learner = _BlockLearner(model, block_steps, seed)
    try:
        yield learner
        if keep:
            learner.originals.clear()
    finally:
        learner.finish()
        for layer, originals in learner.originals.items():
            for weight, original in zip(learner.blocks[layer], originals, strict=True):
                weight.data.copy_(original)


class _BlockLearner(Learner):
    """`parameters` is a float32 master copy of the active block, which is rounded into the model after each step."""

    def __init__(self, model: Model, block_steps: int, seed: int) -> None:
        super().__init__([])
        architecture, layers = architecture_of(model.info), model.info.layers
        self.blocks = [list(architecture.block(model.network, layer).parameters()) for layer in range(layers)]
        self.layer_of = partial(layer_of_turn, layers=layers, seed=seed)
        self.block_steps = block_steps
        self.originals: dict[int, list[torch.Tensor]] = {}  # on the CPU, by layer
        self.turn = -1
        self.active: list[torch.nn.Parameter] = []
        self.hooks: list[RemovableHandle] = []
        self.stored: set[int] = set()  # turns whose results are on disk

    def begin(self, step: int) -> None:
        if step // self.block_steps == self.turn:
            return
        self.finish()
        self.turn = step // self.block_steps
        self.active = self._opened(self.layer_of(self.turn))
        self._take([torch.nn.Parameter(weight.detach().to(torch.float32, copy=True)) for weight in self.active])
        for weight, master in zip(self.active, self.parameters, strict=True):
            weight.requires_grad_(True)
            self.hooks.append(weight.register_post_accumulate_grad_hook(partial(_hand_over, master)))

    def update(self, lr: float) -> None:
        super().update(lr)
        self._publish()

    def save(self, folder: Path, losses: list[float]) -> None:
        """A resting block is written once a turn, and its older file goes only when no saved state needs it."""
        needed = self._resting_turns(self.turn)
        for turn in needed - self.stored:
            with checksummed(_file(folder, turn)) as draft:
                weights = self.blocks[self.layer_of(turn)]
                save_file({str(index): weight.detach().contiguous() for index, weight in enumerate(weights)}, draft)
        super().save(folder, losses)
        for turn in self.stored - needed:
            remove(_file(folder, turn))
        self.stored = needed

    def resume(self, folder: Path) -> list[float]:
        losses = super().resume(folder)
        self._publish()
        self.stored = self._resting_turns(self.turn)
        for turn in self.stored:
            tensors = load_file(_file(folder, turn))
            for index, weight in enumerate(self._opened(self.layer_of(turn))):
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
        """A block's weights, which may now be changed."""
        if layer not in self.originals:
            self.originals[layer] = [weight.detach().to("cpu", copy=True) for weight in self.blocks[layer]]
        return self.blocks[layer]

    def _publish(self) -> None:
        for weight, master in zip(self.active, self.parameters, strict=True):
            weight.data.copy_(master.data)

    def _other_files(self, folder: Path, steps: int) -> list[Path]:
        return [_file(folder, turn) for turn in self._resting_turns((steps - 1) // self.block_steps)]

    def _resting_turns(self, active: int) -> set[int]:
        """The latest turn of each tuned block but the active one."""
        latest = {self.layer_of(turn): turn for turn in range(active + 1)}
        return set(latest.values()) - {active}


def _hand_over(master: torch.Tensor, weight: torch.Tensor) -> None:
    """Move a gradient to the master copy, so that the pieces of a batch add up in float32."""
    if weight.grad is not None:
        master.grad = weight.grad.float() if master.grad is None else master.grad.add_(weight.grad)
        weight.grad = None


def _file(folder: Path, turn: int) -> Path:
    return folder / f"turn-{turn}.safetensors"
