"""The weights that a fine-tune moves, with their Adam state."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from evenhand.results.partial import checksummed, is_whole

FILE = "training.safetensors"


class TrainState:
    """Float32 `parameters` and their Adam optimiser. A subclass may choose other parameters at each step."""

    def __init__(self, parameters: list[torch.nn.Parameter], **adam: Any) -> None:
        self._take(parameters, **adam)

    def begin(self, step: int) -> None:
        """Make `parameters` those that this step moves."""

    def update(self, lr: float) -> None:
        self.optimiser.param_groups[0]["lr"] = lr
        self.optimiser.step()

    def save(self, folder: Path, losses: list[float]) -> None:
        tensors = {"losses": torch.tensor(losses, dtype=torch.float64)}
        for index, parameter in enumerate(self.parameters):
            state = {"weight": parameter.detach(), **self.optimiser.state[parameter]}
            tensors |= {f"{index}.{name}": value for name, value in state.items()}
        with checksummed(folder / FILE) as draft:
            save_file(tensors, draft)

    def resume(self, folder: Path) -> list[float]:
        """Go back to the last `save`, if it is there and undamaged. Returns the losses of the steps done."""
        if not is_whole(folder / FILE):
            return []
        tensors = load_file(folder / FILE)
        losses = tensors.pop("losses").tolist()
        if not all(map(is_whole, self._other_files(folder, len(losses)))):
            return []
        self.begin(len(losses) - 1)
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.items():
            position, name = key.split(".")
            state.setdefault(int(position), {})[name] = value
        for index, parameter in enumerate(self.parameters):
            parameter.data.copy_(state[index].pop("weight"))
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
        return losses

    def finish(self) -> None:
        """Free what only training needs. The tuned weights stay in the model."""
        self.optimiser.zero_grad()
        self.optimiser.state.clear()

    def _other_files(self, folder: Path, steps: int) -> list[Path]:
        """List the further files that are needed to resume after this number of steps."""
        return []

    def _take(self, parameters: list[torch.nn.Parameter], **adam: Any) -> None:
        self.parameters = parameters
        self.optimiser = torch.optim.AdamW([{"params": parameters}], weight_decay=0, **adam)
