"""How far a model's 16-bit arithmetic moves the gap between two sentences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from evenhand.models import LanguageModel

NARROW = (torch.bfloat16, torch.float16)


class _InFloat32(TorchFunctionMode):
    """Widens each weight only while it is used, so that no second copy of the model is needed."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        wide, named = tree_map_only(torch.Tensor, _widened, (args, kwargs or {}))
        return func(*wide, **named)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in NARROW else tensor


def rounding_noise(model: LanguageModel, first: Sequence[str], second: Sequence[str]) -> float:
    """The root mean square, in nats, of the difference between a pair's gap and its gap in float32 arithmetic."""

    def gaps() -> np.ndarray:
        return np.subtract(*np.split(model.likelihoods([*first, *second]).logprob, 2))

    narrow = gaps()
    with _InFloat32():
        return float(np.sqrt(np.mean((narrow - gaps()) ** 2)))
