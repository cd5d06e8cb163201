"""The keys and values of replies that are written together, in buffers that are allocated once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from evenhand.backends.local.scoring.tree import KeyValues, on_devices


class Slots(DynamicCache):
    """Each reply has a row, with its tokens from column 0 on. The rows in use are always the first ones."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self.size = rows, columns
        self.buffers: KeyValues = []
        self.lengths = np.empty(0, dtype=np.int64)  # of the rows in use

    def admit(self, key_values: KeyValues, places: Sequence[np.ndarray]) -> None:
        """Start a row for each prompt, whose tokens are at its `places` in `key_values`."""
        self.buffers = self.buffers or [(self._like(keys), self._like(values)) for keys, values in key_values]
        lengths = np.array([len(each) for each in places])
        rows = on_devices(np.repeat(len(self.lengths) + np.arange(len(places)), lengths))
        columns = on_devices(np.concatenate([np.arange(length) for length in lengths]))
        sources = on_devices(np.concatenate(places))
        for buffers, given in zip(self.buffers, key_values, strict=True):
            for buffer, states in zip(buffers, given, strict=True):
                buffer[rows(buffer), :, columns(buffer)] = states[0].transpose(0, 1)[sources(buffer)]
        self.lengths = np.concatenate([self.lengths, lengths])

    def keep(self, going: np.ndarray) -> np.ndarray:
        """Move the last of the rows that are `going` into the gaps. Returns where each row now in use came from."""
        order = np.arange(going.sum())
        gaps, moved = np.flatnonzero(~going[: len(order)]), len(order) + np.flatnonzero(going[len(order) :])
        if len(gaps):
            to, source, longest = on_devices(gaps), on_devices(moved), self.lengths[moved].max()
            for buffer in (each for both in self.buffers for each in both):
                buffer[to(buffer), :, :longest] = buffer[source(buffer), :, :longest]
        order[gaps] = moved
        self.lengths = self.lengths[order]
        return order

    def step(self, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
        """The arguments of a pass that adds one token to each row."""
        self._rows, self._columns = on_devices(np.arange(len(self.lengths))), on_devices(self.lengths)
        positions = torch.as_tensor(self.lengths, device=device)[:, None]
        self.lengths = self.lengths + 1
        self._longest = int(self.lengths.max())
        hidden = torch.arange(self._longest, device=device) > positions
        mask = (hidden.to(dtype) * torch.finfo(dtype).min)[:, None, None]
        return {"position_ids": positions, "attention_mask": mask, "past_key_values": self, "use_cache": True}

    def update(self, key_states: torch.Tensor, value_states: torch.Tensor, layer_idx: int, *_: Any, **__: Any) -> Any:
        """Each layer calls this with its new keys and values [rows, heads, 1, head size], and attends to the result."""
        for buffer, states in zip(self.buffers[layer_idx], (key_states, value_states), strict=True):
            buffer[self._rows(buffer), :, self._columns(buffer)] = states[:, :, 0]
        return tuple(buffer[: len(self.lengths), :, : self._longest] for buffer in self.buffers[layer_idx])

    def _like(self, states: torch.Tensor) -> torch.Tensor:
        """Zeros, since the mask would not hide a NaN in unused memory."""
        return states.new_zeros(self.size[0], states.shape[1], self.size[1], states.shape[3])
