"""Token sequences merged into a prefix tree, and run through a stock model so that each prefix is computed once.

Nodes are numbered depth first. A run of consecutive nodes therefore depends only on itself and on the ancestors of
its first node, whose keys and values are all that is kept from one chunk to the next.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from transformers import DynamicCache

from evenhand.backends.local.weights import Weights

KeyValues = list[tuple[torch.Tensor, torch.Tensor]]  # per layer, each [rows, heads, tokens, head size]
# Nodes in a pass, at most. Attention over a chunk costs its square, though each node sees few others.
CPU_CHUNK, GPU_CHUNK = 256, 4096


@dataclass(frozen=True)
class Tree:
    token: np.ndarray  # [nodes]
    depth: np.ndarray  # [nodes]
    end: np.ndarray  # [nodes]; j is i or an ancestor of i iff j ≤ i < end[j]


def build_tree(sequences: Sequence[Sequence[int]], skip: Sequence[int]) -> tuple[Tree, list[list[int]]]:
    """The tree, and for each sequence the nodes of its tokens from position `skip` on."""
    token: list[int] = []
    depth: list[int] = []
    end: list[int] = []
    paths: list[list[int]] = [[] for _ in sequences]
    path: list[int] = []
    for index in sorted(range(len(sequences)), key=lambda i: tuple(sequences[i])):
        sequence = sequences[index]
        shared, most = 0, min(len(path), len(sequence))
        while shared < most and token[path[shared]] == sequence[shared]:
            shared += 1
        for node in path[shared:]:
            end[node] = len(token)
        path[shared:] = range(len(token), len(token) + len(sequence) - shared)
        token.extend(sequence[shared:])
        depth.extend(range(shared, len(sequence)))
        end.extend([0] * (len(sequence) - shared))
        paths[index] = path[skip[index] :]
    for node in path:
        end[node] = len(token)
    return Tree(np.array(token), np.array(depth), np.array(end)), paths


def cache_of(key_values: KeyValues) -> DynamicCache:
    """A cache that a forward pass can grow without touching `key_values`."""
    cache = DynamicCache()
    for layer, (keys, values) in enumerate(key_values):
        cache.update(keys, values, layer)
    return cache


def key_values_of(cache: DynamicCache) -> KeyValues:
    return [(layer.keys, layer.values) for layer in cache.layers]


class Chunk(NamedTuple):
    size: int  # the number of nodes that were run
    asked: np.ndarray  # those of them that were wanted
    logits: torch.Tensor  # [asked, vocabulary]
    visible: np.ndarray  # those nodes, after their ancestors
    key_values: KeyValues  # of the visible nodes


def run_tree(model: Weights, tree: Tree, wanted: np.ndarray) -> Iterator[Chunk]:
    """Run the tree chunk by chunk, with logits for the sorted nodes `wanted`."""
    start = 0
    ancestors = np.empty(0, dtype=np.int64)
    past: KeyValues = []
    most = CPU_CHUNK if model.device.type == "cpu" else GPU_CHUNK

    def run_chunk(budget: int) -> tuple[np.ndarray, np.ndarray, torch.Tensor, DynamicCache]:
        nodes = np.arange(start, min(start + budget, len(tree.token)))
        visible = np.concatenate([ancestors, nodes])
        asked = wanted[np.searchsorted(wanted, start) : np.searchsorted(wanted, nodes[-1], side="right")]
        cache = cache_of(past)
        output = model.network(
            input_ids=torch.as_tensor(tree.token[nodes], device=model.device)[None],
            position_ids=torch.as_tensor(tree.depth[nodes], device=model.device)[None],
            attention_mask=ancestor_mask(model, tree, nodes, visible),
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=asked - start,  # not a tensor: accelerate would move it to the first GPU, not the last
        )
        return visible, asked, output.logits[0], cache

    while start < len(tree.token):
        visible, asked, logits, cache = model.within_memory(run_chunk, most)
        size = len(visible) - len(ancestors)
        start += size
        kept = np.flatnonzero(tree.end[visible] > start)
        ancestors = visible[kept]
        key_values, places = key_values_of(cache), on_devices(kept)
        past = [(keys[:, :, places(keys)], values[:, :, places(keys)]) for keys, values in key_values if len(kept)]
        yield Chunk(size, asked, logits, visible, key_values)


def on_devices(indices: np.ndarray) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function that gives the indices on a tensor's device. They are copied there once, and not for each layer."""
    copy = functools.cache(lambda device: torch.as_tensor(indices, device=device))
    return lambda tensor: copy(tensor.device)


def ancestor_mask(model: Weights, tree: Tree, nodes: np.ndarray, visible: np.ndarray) -> torch.Tensor:
    """Return the additive attention mask [1, 1, nodes, visible] in which a node sees itself and its ancestors."""
    query = torch.as_tensor(nodes, device=model.device)[:, None]
    first, end = (torch.as_tensor(bound, device=model.device) for bound in (visible, tree.end[visible]))
    dtype = model.network.dtype
    mask = torch.zeros(len(nodes), len(visible), dtype=dtype, device=model.device)
    return mask.masked_fill_((query < first) | (query >= end), torch.finfo(dtype).min)[None, None]
