"""What may be tuned in a compressed model without changing its format, its integers or its zeros."""

import math
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import projections
from evenhand.backends.local.loading import load_model
from evenhand.backends.local.merging import rounded_like
from evenhand.errors import MethodError
from evenhand.models.hub import local_weights
from evenhand.training.state import TrainState

# Where compressed-tensors, NF4 and LLM.int8 store the scales of a layer. Each scale covers a run of its weights.
SCALES = ("weight_scale", "weight.absmax", "SCB")
RANK = 16  # of the update to a pruned layer
NOT_ITS_TEACHER = "The compressed model is not built like the stage that came before it, so it cannot learn from that."


class Tunable(TrainState, ABC):
    """The compressed model's weights as plain tensors, in the teacher's layout, with what is tuned in them.

    Norms and biases are tuned too. Every parameter is a relative change, so that one learning rate suits them all.
    """

    def __init__(self, model: Model, teacher: Model) -> None:
        self.model = model
        own, theirs = dict(model.network.named_parameters()), dict(teacher.network.named_parameters())
        if not theirs.keys() <= own.keys():
            raise MethodError(NOT_ITS_TEACHER)
        self.fixed = {name: own[name].data for name in theirs}
        layers = projections(teacher.network)
        self.turned = {f"{name}.weight" for name, layer in layers.items() if isinstance(layer, Conv1D)}
        self.fixed |= {f"{name}.weight": _dense(model.network.get_submodule(name)) for name in layers}
        self.fixed = {name: each.to(theirs[name].device, theirs[name].dtype) for name, each in self.fixed.items()}
        if any(self._laid_out(name, each).shape != theirs[name].shape for name, each in self.fixed.items()):
            raise MethodError(NOT_ITS_TEACHER)
        self.matrices = {f"{name}.weight": self._parameters_of(name) for name in layers}
        small = [name for name, each in self.fixed.items() if each.ndim == 1 and self._is_stored(name)]
        self.vectors = {name: _zeros(self.fixed[name].shape, self.fixed[name]) for name in small}
        super().__init__([*(each for own in self.matrices.values() for each in own), *self.vectors.values()])

    def weights(self) -> dict[str, torch.Tensor]:
        tuned = {name: self._matrix(name) for name in self.matrices}
        tuned |= {name: self._vector(name).to(self.fixed[name].dtype) for name in self.vectors}
        return {name: self._laid_out(name, each) for name, each in (self.fixed | tuned).items()}

    def _vector(self, name: str) -> torch.Tensor:
        return self.fixed[name].float() * (1 + self.vectors[name])

    def _laid_out(self, name: str, weight: torch.Tensor) -> torch.Tensor:
        return weight.T if name in self.turned else weight

    def _is_stored(self, name: str) -> bool:
        return True

    @abstractmethod
    def _parameters_of(self, layer: str) -> list[torch.nn.Parameter]:
        """What is tuned in one projection."""

    @abstractmethod
    def _matrix(self, name: str) -> torch.Tensor:
        """A projection's tuned weights [outputs, inputs]."""

    @abstractmethod
    def keep(self) -> None:
        """Write the tuned values into the model."""


class Scales(Tunable):
    """For a quantized model: a factor on each stored scale. The packed integers stay as they are."""

    def __init__(self, model: Model, teacher: Model) -> None:
        assert model.packed_files
        self.files = local_weights(model.packed_files)
        self.stored = {k: v for file in self.files for k, v in load_state_dict(file, map_location="meta").items()}
        self.keys: dict[str, str] = {}  # of each layer's scales in the files
        super().__init__(model, teacher)

    def _is_stored(self, name: str) -> bool:
        return name in self.stored

    def _parameters_of(self, layer: str) -> list[torch.nn.Parameter]:
        weight = self.fixed[f"{layer}.weight"]
        key = next((each for suffix in SCALES if (each := f"{layer}.{suffix}") in self.stored), None)
        if key is None:  # a layer that was not quantized
            return []
        scales = self.stored[key]
        in_runs = not weight.numel() % scales.numel() and (scales.ndim < 2 or len(scales) in (1, len(weight)))
        if not in_runs or scales.element_size() < 2 or f"{layer}.weight_g_idx" in self.stored:
            raise MethodError(f"The scales of {layer} cannot be tuned. Quantize with method=gptq, awq, rtn or nf4.")
        self.keys[f"{layer}.weight"] = key
        return [_zeros((scales.numel(), 1), weight)]

    def _matrix(self, name: str) -> torch.Tensor:
        weight = self.fixed[name]
        for change in self.matrices[name]:
            weight = torch.addcmul(runs := weight.reshape(len(change), -1), runs, change.to(weight.dtype)).view_as(
                weight
            )
        return weight

    @torch.no_grad()
    def keep(self) -> None:
        if not self.keys:
            raise MethodError("This format has no scales that can be tuned. Quantize with gptq, awq, rtn or nf4.")
        factors = {key: self.matrices[name][0] for name, key in self.keys.items()} | self.vectors
        model, packed = self.model, TemporaryDirectory()
        model.save(folder := Path(packed.name))
        for file in local_weights(folder):
            tensors = load_file(file)
            for key in tensors.keys() & factors.keys():
                tuned = tensors[key].float() * (1 + factors[key].cpu().view_as(tensors[key]))
                tensors[key] = tuned.to(tensors[key].dtype)
            save_file(tensors, draft := file.with_suffix(".draft"), {"format": "pt"})
            shutil.move(draft, file)
        self.fixed.clear()
        model.become(load_model(folder, model.dtype, model.release()))
        model.keep(packed)


class Unpruned(Tunable):
    """For a pruned model: a low-rank update of the weights that are not zero."""

    def _parameters_of(self, layer: str) -> list[torch.nn.Parameter]:
        weight = self.fixed[f"{layer}.weight"]
        down = torch.nn.Parameter(torch.randn(RANK, weight.shape[1]).to(weight.device))
        return [_zeros((len(weight), RANK), weight), down]

    def _matrix(self, name: str) -> torch.Tensor:
        return self._exact(name).to(self.fixed[name].dtype)

    def _exact(self, name: str) -> torch.Tensor:
        weight, (up, down) = self.fixed[name], self.matrices[name]
        size = torch.linalg.vector_norm(weight, dtype=torch.float32) / math.sqrt(weight.numel())
        return weight + (size * up @ down) * (weight != 0)

    @torch.no_grad()
    def keep(self) -> None:
        for name in (*self.matrices, *self.vectors):
            tuned = self._laid_out(name, self._exact(name) if name in self.matrices else self._vector(name))
            weight = self.model.network.get_parameter(name).data
            weight.copy_(rounded_like(weight, tuned.to(weight.device)))


def _zeros(shape: tuple[int, ...], beside: torch.Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(torch.zeros(shape, device=beside.device))


def _dense(layer: Any) -> torch.Tensor:
    """A layer's weights [outputs, inputs] as the numbers that they stand for."""
    weight = layer.weight
    if type(weight).__name__ == "Params4bit":
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(weight.data, weight.quant_state)
    if weight.dtype == torch.int8:
        scales = layer.state.SCB if weight.SCB is None else weight.SCB
        return weight.data * scales[:, None] / 127
    return weight.data.T if isinstance(layer, Conv1D) else weight.data
