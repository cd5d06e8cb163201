"""Compression goes through the blocks in order, and each block reads the output of those already changed.

Only one block's statistics are in memory at a time.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from evenhand.backends.local import Model
from evenhand.backends.local.architecture import blocks_of, hidden_of, projections
from evenhand.support.progress import progress

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class _Reached(Exception):
    """Ends a forward pass at the first block."""


def layer_inputs(
    model: Model, windows: list[list[int]], statistic: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[tuple[str, nn.Module, torch.Tensor]]:
    """Yield each projection with the sum of `statistic(inputs [tokens, in])`. The caller may then change its weight."""
    blocks = blocks_of(model.network)
    repeats = model.info.layers // len(blocks)  # ALBERT runs one block for every layer
    arguments, states = _arguments(model, windows[0]), [_first_states(model, ids) for ids in windows]

    def through(block: nn.Module, hidden: torch.Tensor) -> torch.Tensor:
        for _ in range(repeats):
            hidden = hidden_of(block(hidden, *arguments[block][0], **arguments[block][1]))
        return hidden

    def add(sums: dict[str, Any], name: str, _: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        sums[name] += statistic(inputs[0].flatten(0, -2).float())

    for block in progress("Compressing", blocks, unit="blocks"):
        layers = projections(model.network, block)
        sums: dict[str, Any] = dict.fromkeys(layers, 0)
        with ExitStack() as hooks:
            for name, layer in layers.items():
                hooks.enter_context(layer.register_forward_pre_hook(partial(add, sums, name)))
            for hidden in states:
                through(block, hidden)
        for name, layer in layers.items():
            yield name, layer, sums.pop(name)
        for index in range(len(states) if block is not blocks[-1] else 0):
            states[index] = through(block, states[index])


def _run(model: Model, ids: list[int]) -> None:
    model.network.base_model(input_ids=torch.tensor([ids], device=model.device), **model.uncached)


def _arguments(model: Model, ids: list[int]) -> dict[nn.Module, Arguments]:
    """Record each block's arguments other than the hidden states. They depend only on the windows' common length."""
    found: dict[nn.Module, Arguments] = {}

    def note(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        found[block] = args[1:], {key: value for key, value in kwargs.items() if key != "hidden_states"}

    with ExitStack() as hooks:
        for block in blocks_of(model.network):
            hooks.enter_context(block.register_forward_pre_hook(note, with_kwargs=True))
        _run(model, ids)
    return found


def _first_states(model: Model, ids: list[int]) -> torch.Tensor:
    seen = []

    def stop(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        seen.append(args[0] if args else kwargs["hidden_states"])
        raise _Reached

    with blocks_of(model.network)[0].register_forward_pre_hook(stop, with_kwargs=True), suppress(_Reached):
        _run(model, ids)
    return seen[0]
