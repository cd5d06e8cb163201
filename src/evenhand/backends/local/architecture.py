"""Where each architecture keeps its parts. No other module knows."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from evenhand.errors import ConfigError
from evenhand.models import ModelInfo


@dataclass(frozen=True)
class Architecture:
    """Module paths: `blocks` below the base model, `mlp_output` below a block."""

    blocks: str
    mlp_output: str

    def block(self, network: Any, layer: int) -> nn.Module:
        return network.base_model.get_submodule(self.blocks)[layer]

    def projection(self, network: Any, layer: int) -> nn.Module:
        return self.block(network, layer).get_submodule(self.mlp_output)


@dataclass(frozen=True)
class Encoder:
    """A masked model that takes a 4D attention mask with free position ids, and ends in a plain linear layer."""

    head: str  # the start of its tensors' names
    # Below a block, the module whose output is all that the rest of the block reads, token by token.
    attended: str | None
    positions_follow_padding: bool = False  # RoBERTa numbers its positions from the padding token's id on

    def first_position(self, config: Any) -> int:
        return config.pad_token_id + 1 if self.positions_follow_padding else 0


# Each table is one fact, and an architecture that lacks one keeps the others. The tests check every entry.
_LLAMA, _BERT = Architecture("layers", "mlp.down_proj"), Architecture("encoder.layer", "output.dense")
# Where the blocks are. Training, pruning and quantization need this.
ARCHITECTURES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "olmo2"), _LLAMA),
    "gpt2": Architecture("h", "mlp.c_proj"),
    "gpt_neox": Architecture("layers", "mlp.dense_4h_to_h"),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "mpnet", "electra", "deberta-v2"), _BERT),
    "distilbert": Architecture("transformer.layer", "ffn.lin2"),
    "albert": Architecture("encoder.albert_layer_groups", "albert_layers.0.ffn_output"),
    "modernbert": Architecture("layers", "mlp.Wo"),
}
# Causal models that take a 4D attention mask with free position ids, and so can share prefixes.
TREE_MASK = ("llama", "mistral", "qwen2", "qwen3", "gpt2", "gpt_neox", "gemma2", "gemma3_text", "phi3", "olmo2")
# Causal models that add the MLP's output straight to the residual stream, as MEMIT assumes. Gemma and OLMo 2 norm it.
EDITABLE = ("llama", "mistral", "qwen2", "qwen3", "gpt2", "gpt_neox", "phi3")
# Those in which llmcompressor can move AWQ's scales into the layer before.
AWQ_SCALES = ("llama", "mistral", "qwen2", "qwen3")
_ROBERTA = Encoder("lm_head", "attention.output.LayerNorm", positions_follow_padding=True)
ENCODERS = {
    "bert": Encoder("cls.predictions", "attention.output.LayerNorm"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "distilbert": Encoder("vocab_", "sa_layer_norm"),
    "albert": Encoder("predictions", "albert_layers.0.attention.LayerNorm"),
    "modernbert": Encoder("head.", None),
}


def encoder_of(config: Any, longest: int = 0) -> Encoder | None:
    """Look up a masked model's `Encoder`. Return None if texts of `longest` tokens must be run the plain way."""
    usual = getattr(config, "inner_group_num", 1) == 1 and getattr(config, "num_hidden_groups", 1) == 1
    masks = config._attn_implementation in (None, "sdpa", "eager")
    sees_all = 2 * longest <= (getattr(config, "local_attention", None) or 2 * longest)
    plain = not (usual and masks and sees_all) or config.chunk_size_feed_forward
    return None if plain else ENCODERS.get(config.model_type)


def last_attended(network: Any, attended: str) -> tuple[nn.Module, int]:
    """Return the last block's module at the path `attended`, and the number of times that one pass runs it.

    ALBERT runs one block for every layer.
    """
    blocks = blocks_of(network)
    return blocks[-1].get_submodule(attended), network.config.num_hidden_layers // len(blocks)


def architecture_of(info: ModelInfo) -> Architecture:
    return _architecture(info.config)


def _architecture(config: Any) -> Architecture:
    if config.model_type not in ARCHITECTURES:
        raise ConfigError(
            f"The layers of a {config.model_type} model can be measured but not changed. "
            f"Use one of: {', '.join(ARCHITECTURES)}."
        )
    return ARCHITECTURES[config.model_type]


def blocks_path(config: Any) -> str:
    """Where the base model keeps its list of blocks."""
    return _architecture(config).blocks


def blocks_of(network: Any) -> nn.ModuleList:
    return network.base_model.get_submodule(blocks_path(network.config))


def projections(network: Any, within: nn.Module | None = None) -> dict[str, nn.Module]:
    """The linear layers of `within` or of all blocks, by their names in the network. Never embeddings or the head."""
    known = network.config.model_type in ARCHITECTURES
    inside = set((within or (blocks_of(network) if known else network.base_model)).modules())
    return {
        name: each for name, each in network.named_modules() if each in inside and isinstance(each, nn.Linear | Conv1D)
    }


def mlp_outputs(network: Any) -> dict[str, nn.Module]:
    """The last linear layer of each block's MLP, by its name in the network."""
    blocks = blocks_of(network)
    path = _architecture(network.config).mlp_output
    wanted = {block.get_submodule(path) for block in blocks}
    return {name: module for name, module in network.named_modules() if module in wanted}


def experts(network: Any) -> list[torch.Tensor]:
    """The weights of a mixture's experts that lie stacked in plain tensors, which no linear layer holds."""
    return [
        weight
        for name, module in network.named_modules()
        if "expert" in f"{name} {type(module).__name__}".lower() and not isinstance(module, nn.Linear | Conv1D)
        for key, weight in module.named_parameters(recurse=False)
        if weight.ndim > 1 and "bias" not in key
    ]


def skeleton(info: ModelInfo) -> Any:
    """The network with no weights, from the config alone."""
    auto = transformers.AutoModelForCausalLM if info.kind == "causal" else transformers.AutoModelForMaskedLM
    with torch.device("meta"):
        return auto.from_config(deepcopy(info.config))


def input_widths(info: ModelInfo) -> list[int]:
    """Return the distinct input widths of the blocks' projections, from the config alone."""
    blocks_path(info.config)
    return sorted({matrix(layer).shape[1] for layer in projections(skeleton(info)).values()})


def with_layers(network: Any, kept: list[int]) -> Any:
    """A copy of a network that has only these of its layers."""
    blocks = blocks_of(network)
    shared = len(blocks) < network.config.num_hidden_layers
    # What is in deepcopy's memo is not copied.
    copy = deepcopy(
        network, {id(block): block for index, block in enumerate(blocks) if not shared and index not in kept}
    )
    copy.config.num_hidden_layers = len(kept)
    if getattr(copy.config, "layer_types", None):
        copy.config.layer_types = [copy.config.layer_types[index] for index in kept]
    for index in reversed(range(0 if shared else len(blocks))):
        if index not in kept:
            del blocks_of(copy)[index]
    for index, block in enumerate(blocks_of(copy)):
        for module in block.modules():
            if hasattr(module, "layer_idx"):
                vars(module)["layer_idx"] = index  # its place in the key-value cache
    return copy


def why_no_tree(config: Any, longest: int) -> str | None:
    """Why texts of up to `longest` tokens cannot share prefixes under an ancestor mask, or None if they can."""
    if config.model_type not in TREE_MASK:
        return f"{config.model_type} models are not known to take a tree mask"
    if config._attn_implementation not in ("sdpa", "eager"):
        return f"{config._attn_implementation} takes no tree mask"
    if longest > (getattr(config, "sliding_window", None) or longest):
        return "the sliding window is shorter than the text"
    rope = getattr(config, "rope_parameters", None) or {}
    switches = rope.get("rope_type") == "longrope" and longest > rope["original_max_position_embeddings"]
    if switches or rope.get("rope_type") == "dynamic":
        return "the position encoding depends on the longest text"
    return None


def matrix(projection: nn.Module) -> torch.Tensor:
    """A writable [out, in] view of a projection's weight. GPT-2 stores its transpose."""
    weight = projection.get_parameter("weight").data
    return weight.T if isinstance(projection, Conv1D) else weight


def hidden_of(output: Any) -> torch.Tensor:
    """The hidden states in a block's output, which is a tensor or a tuple."""
    return output[0] if isinstance(output, tuple) else output


def with_hidden(output: Any, hidden: torch.Tensor) -> Any:
    return (hidden, *output[1:]) if isinstance(output, tuple) else hidden
