"""Set a share of the blocks' weights to zero."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd
import torch
from pydantic import PositiveFloat
from torch import nn

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import input_widths, matrix, projections
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.compression import masks
from evenhand.methods.compression.calibration import Calibration, facts_of
from evenhand.methods.compression.layerwise import layer_inputs
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.work import Work, WorkCounter

SORT_BYTES = 2000  # sorting takes about as long for each weight as reading so many bytes

Pruned = Iterator[tuple[str, nn.Module, torch.Tensor]]  # a layer, and its new weight [out, in]


@options
class Pruning(Method):
    sparsity: float | str
    """The share of the weights to remove, or a pattern N:M that keeps N of every M inputs. In a YAML file, write a
    pattern with quotes, as in `"2:4"`."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked")
    seeded: ClassVar[bool] = False

    @property
    def target(self) -> masks.Sparsity:
        if isinstance(self.sparsity, float) and 0 < self.sparsity < 1:
            return self.sparsity
        pattern = re.fullmatch(r"(\d+)\s*:\s*(\d+)", str(self.sparsity))
        if pattern and 0 < int(pattern[1]) < int(pattern[2]):
            return int(pattern[1]), int(pattern[2])
        raise ConfigError(
            f"sparsity={self.sparsity} is neither a share between 0 and 1 nor N:M, which keeps N of every M weights. "
            'In a YAML file, put quotes around it: "2:4".'
        )

    def needs(self) -> tuple[()]:
        return ()

    def load(self, model: ModelInfo, data: Data) -> Any:
        if model.packed:
            raise ConfigError("Quantized weights cannot be pruned. Prune first, and then quantize with rtn or awq.")
        target, widths = self.target, input_widths(model)
        if isinstance(target, tuple) and any(width % target[1] for width in widths):
            raise ConfigError(f"M must divide the widths of the layers' inputs, which are {widths}.")
        return None

    def after(self, model: ModelInfo, inputs: Any) -> ModelInfo:
        return replace(model, pruned=True)

    def count_work(self, counter: WorkCounter, inputs: Any) -> Work:
        shape = counter.shape
        return Work(streamed=SORT_BYTES * shape.in_blocks, memory=24 * shape.inner * shape.width)

    @torch.no_grad()
    def apply(self, model: Model, inputs: Any, context: Context) -> Outcome:
        outcome, rows = Outcome(), []
        for name, layer, weight in self.pruned(model, inputs, context, outcome):
            if not weight.isfinite().all():
                raise MethodError(f"Pruning {name} gave NaN. Use model.dtype=float32, or other calibration text.")
            rows.append((name, 100 * (matrix(layer).copy_(weight) == 0).float().mean().item()))
        outcome.artifacts.append(
            Artifact("sparsity", "Zeros in each layer", pd.DataFrame(rows, columns=["layer", "percent"]))
        )
        return outcome

    @abstractmethod
    def pruned(self, model: Model, inputs: Any, context: Context, outcome: Outcome) -> Pruned:
        """Yield each layer with its new weight. The caller writes that weight before it asks for the next layer."""


@options
class Magnitude(Pruning):
    def pruned(self, model: Model, inputs: Any, context: Context, outcome: Outcome) -> Pruned:
        for name, layer in projections(model.network).items():
            yield name, layer, masks.magnitude(matrix(layer), self.target)


@options
class _Calibrated(Pruning):
    calibration: Calibration
    """These options choose the text on which each layer's inputs are measured."""

    def load(self, model: ModelInfo, data: Data) -> list[str] | None:
        super().load(model, data)
        return self.calibration.load(model, data)

    def _sums(self, model: Model, inputs: Any, context: Context, outcome: Outcome, statistic: Any) -> Pruned:
        windows = self.calibration.windows(model, inputs, context)
        outcome.facts.update(facts_of(windows))
        for name, layer, total in layer_inputs(model, windows, statistic):
            if not total.isfinite().all():
                raise MethodError(f"The inputs of {name} overflow or are NaN. Use model.dtype=float32.")
            yield name, layer, total


@options
class Wanda(_Calibrated):
    def count_work(self, counter: WorkCounter, inputs: list[str] | None) -> Work:
        return super().count_work(counter, inputs) + self.calibration.count_work(counter, inputs)

    def pruned(self, model: Model, inputs: Any, context: Context, outcome: Outcome) -> Pruned:
        for name, layer, squares in self._sums(model, inputs, context, outcome, lambda x: x.square().sum(0)):
            yield name, layer, masks.wanda(matrix(layer), squares, self.target)


@options
class SparseGpt(_Calibrated):
    damping: PositiveFloat
    """The share of the Hessian's mean diagonal that is added to its diagonal. A Hessian that needs more gets it, with a
    warning."""

    def count_work(self, counter: WorkCounter, inputs: list[str] | None) -> Work:
        return super().count_work(counter, inputs) + self.calibration.count_work(counter, inputs, hessians=True)

    def pruned(self, model: Model, inputs: Any, context: Context, outcome: Outcome) -> Pruned:
        for name, layer, hessian in self._sums(model, inputs, context, outcome, lambda x: x.T @ x):
            weight, damping = masks.sparsegpt(matrix(layer), hessian, self.target, self.damping)
            if damping != self.damping:
                outcome.warnings.append(f"The Hessian of {name} is singular, and needed a damping of {damping:g}.")
            yield name, layer, weight
