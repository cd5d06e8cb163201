"""How sparse, how narrow and how large a stage's weights really are."""

from itertools import chain
from typing import Any

import torch

from evenhand.backends.local import formats
from evenhand.backends.local.architecture import experts, projections
from evenhand.backends.local.weights import Weights
from evenhand.models import hub


def footprint(model: Weights) -> tuple[float, float, float]:
    """The percentage of zeros in the projections and experts, their mean bits, and the megabytes of all weights.

    The bits are 0 where another library's layers hide the weights.
    """
    count = zeros = bits = 0
    stacked = [(weight.data, 8 * weight.element_size()) for weight in experts(model.network)]
    for weight, width in chain(map(_values, projections(model.network).values()), stacked):
        count, zeros, bits = count + weight.numel(), zeros + int((weight == 0).sum()), bits + width * weight.numel()
    if stacked and formats.method_of(model.network.config) not in (None, "bitsandbytes"):
        bits = 0  # experts are unpacked as they load, and keep no record of their width
    if model.packed_files:
        size = sum(file.stat().st_size for file in hub.local_weights(model.packed_files))
    else:
        size = sum(each.numel() * each.element_size() for each in model.network.parameters())
    return 100 * zeros / max(count, 1), *(model.stored_as or (bits / max(count, 1), size / 1e6))


def _values(layer: Any) -> tuple[torch.Tensor, int]:
    weight: Any = (
        layer.weight if hasattr(layer, "weight") else torch.empty(0)
    )  # a kernel of another library may hide it
    if type(weight).__name__ == "Params4bit":
        from bitsandbytes.functional import dequantize_4bit

        return dequantize_4bit(weight.data, weight.quant_state), 4
    stored = getattr(getattr(layer, "quantization_scheme", None), "weights", None)
    return weight.data, stored.num_bits if stored else 8 * weight.element_size()
