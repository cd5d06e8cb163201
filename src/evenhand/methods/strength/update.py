"""A method's change of the weights, which can be applied at any strength."""

from collections.abc import Iterable, Sequence

import torch

from evenhand.backends.local import Model
from evenhand.backends.local.merging import rounded_like


class Update:
    """Make it before the method runs, and call `finish` after. Its copies of the weights are in main memory."""

    def __init__(self, model: Model, modules: Iterable[torch.nn.Module]) -> None:
        self.network = model.network
        chosen = {id(weight) for module in modules for weight in module.parameters()}
        self.before = {name: _copy(weight) for name, weight in self.network.named_parameters() if id(weight) in chosen}
        self.afters: list[dict[str, torch.Tensor]] = []

    def finish(self) -> None:
        """Note the change since the start. To note another, first go back to the start with `scale`."""
        now = ((name, _copy(self.network.get_parameter(name))) for name in self.before)
        self.afters.append({name: after for name, after in now if not after.equal(self.before[name])})

    def scale(self, strengths: Sequence[float]) -> None:
        """Set the weights to the start plus each noted change times its strength."""
        for name in {name for after in self.afters for name in after}:
            weight = self.network.get_parameter(name).data
            start = self.before[name].to(weight.device)
            exact = start.float()
            for after, strength in zip(self.afters, strengths, strict=True):
                if strength and name in after:
                    exact = exact + strength * (after[name].to(weight.device).float() - start.float())
            weight.copy_(rounded_like(start, exact))


def _copy(weight: torch.Tensor) -> torch.Tensor:
    return weight.detach().to("cpu", copy=True)
