"""The sizes of a network that decide what it costs to run, from its config alone."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import torch
import transformers

from evenhand.backends.local.architecture import ARCHITECTURES, blocks_of, experts, matrix, projections, skeleton
from evenhand.models import ModelInfo

_EXPERT_COUNTS = ("num_local_experts", "num_experts", "n_routed_experts")


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    inner: int  # the widest input of a projection, which is that of the MLP's output
    key_width: int  # of one token's keys in one layer
    vocabulary: int
    parameters: int
    in_blocks: int  # weights of the blocks' matrices
    per_token: int  # multiplications that take one token through them
    per_row: int  # and through the head

    @classmethod
    def of(cls, info: ModelInfo, network: Any) -> Self:
        config, head = info.text_config, network.get_output_embeddings()
        matrices = [matrix(each) for each in projections(network).values() if each is not head]
        dense, stacked = (sum(each.numel() for each in part) for part in (matrices, experts(network)))
        count = next(filter(None, (getattr(config, key, None) for key in _EXPERT_COUNTS)), 1)
        per_token = dense + stacked * (getattr(config, "num_experts_per_tok", None) or count) // count
        if info.kind == "encoder_decoder":  # a token passes through one of the two halves
            per_token //= 2
        elif info.architecture in ARCHITECTURES:  # ALBERT runs one block for every layer
            per_token *= info.layers // len(blocks_of(network))
        width, heads = config.hidden_size, getattr(config, "num_attention_heads", 1)
        key_width = width * (getattr(config, "num_key_value_heads", None) or heads) // heads
        inner = max((each.shape[1] for each in matrices), default=width)
        per_row = head.weight.numel() if head else 0
        sizes = network.num_parameters(), dense + stacked, per_token, per_row
        return cls(info.layers, width, inner, key_width, config.vocab_size, *sizes)


def weightless(info: ModelInfo) -> Any:
    """Build a network with no weights for any kind of local model. A classifier comes without its small head."""
    if info.kind in ("causal", "masked"):
        return skeleton(info)
    auto: Any = transformers.AutoModelForSeq2SeqLM if info.kind == "encoder_decoder" else transformers.AutoModel
    with torch.device("meta"):
        return auto.from_config(deepcopy(info.config))


def weight_bytes(info: ModelInfo, shape: Shape, itemsize: int) -> float:
    """Return the size of the weights in memory, where only bitsandbytes keeps them packed."""
    packing = getattr(info.config, "quantization_config", None)
    stated = packing if isinstance(packing, dict) else {}
    packed = 0.5 if stated.get("load_in_4bit") else 1 if stated.get("load_in_8bit") else itemsize
    return shape.in_blocks * packed + (shape.parameters - shape.in_blocks) * itemsize
