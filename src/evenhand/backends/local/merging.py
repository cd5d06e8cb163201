"""Merging PEFT's adapter layers into a plain network that has the same outputs, and that can be saved."""

from copy import deepcopy
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from evenhand.backends.local.attachments import adapter_layers
from evenhand.errors import ConfigError

KEPT = 0.995  # the share of an update that rounding to the nearest value must keep
TOLERANCE = 2e-3  # of a layer's output, between the adapter and its merged form; a GPU may multiply in TF32
_UNMERGED = "To measure it unmerged, load it with PEFT and pass it to evenhand.run with no method and save_model=False."


def can_merge(network: Any) -> bool:
    """Return whether the weights are unquantized. Merging into quantized weights would round an adapter away."""
    return getattr(network.config, "quantization_config", None) is None


@torch.no_grad()
def merge_adapters(network: Any) -> None:
    """Merge every adapter layer into the network's weights. This cannot be undone, so pass a copy."""
    layers = adapter_layers(network)
    _add_biases(network, layers)
    for name, layer in layers.items():
        if any(module is layer for module in network.modules()):  # not so if it was inside another such layer
            network.set_submodule(name, _merged(name, layer.eval()))
    _settle_shared_weights(network)
    for config in getattr(network, "peft_config", {}).values():
        if ranges := getattr(config, "layer_replication", None):
            replicate_in_config(network.config, ranges)
    for mark in ("peft_config", "_hf_peft_config_loaded"):  # with them, transformers would save only the adapter
        vars(network).pop(mark, None)


def replicate_in_config(config: Any, ranges: list[list[int]]) -> None:
    """Describe the blocks that LoRA's `layer_replication` makes."""
    sources = [block for start, end in ranges for block in range(start, end)]
    config.num_hidden_layers = len(sources)
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = [kinds[block] for block in sources]


def _merged(name: str, layer: Any) -> torch.nn.Module:
    if hasattr(layer, "token_adapter"):  # single rows of the embeddings were trained
        layer = layer.token_adapter
    elif hasattr(layer, "original_module"):  # a whole module was trained beside the adapter
        applied = not layer.disable_adapters and layer.active_adapters
        return layer.unload_and_optionally_merge_module(True, False, None) if applied else layer.original_module
    plain = layer.get_base_layer()
    stored = dict(plain.named_parameters(recurse=False))
    for key, weight in stored.items():  # copies, since the head or a replicated block may share the weight
        setattr(plain, key, torch.nn.Parameter(weight.to(torch.float32, copy=True), weight.requires_grad))
    # A layer holds others where one module has several target_parameters.
    for each in adapter_layers(layer).values():
        _merge_checked(name, each)
    plain = layer.get_base_layer()  # some kinds of layer put another in its place
    for key, weight in stored.items():
        merged = getattr(plain, key)
        merged.data = rounded_like(weight, merged.data)
    return plain


def _merge_checked(name: str, layer: Any) -> None:
    """PEFT has many kinds of layer, so each is tried before and after it is merged."""
    if layer.disable_adapters or layer.merged:
        if layer.disable_adapters and layer.merged:
            layer.unmerge()
        return
    inputs = _trial_inputs(layer.get_base_layer())
    kind = type(next(iter(getattr(layer, "lora_variant", {}).values()), layer))
    problem = f"The adapter's layer {name} ({kind.__module__}.{kind.__name__}) cannot be merged"
    for weight in layer.parameters():
        weight.data = weight.data.float()
    try:
        expected = None if inputs is None else layer(inputs)
        layer.merge()
    except (NotImplementedError, RuntimeError, ValueError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise ConfigError(f"{problem}. PEFT says: {str(error).rstrip('.')}. {_UNMERGED}") from error
    plain = layer.get_base_layer()
    if not all(weight.isfinite().all() for weight in plain.parameters()):
        raise ConfigError(f"{problem}, since it holds NaN or infinity. Train or save it again.")
    if expected is not None and (plain(inputs) - expected).norm() > TOLERANCE * expected.norm():
        raise ConfigError(f"{problem} without changing its outputs. {_UNMERGED}")


def _trial_inputs(plain: Any) -> torch.Tensor | None:
    if isinstance(plain, torch.nn.Embedding):
        return torch.linspace(0, plain.num_embeddings - 1, 16).long()[None].to(plain.weight.device)
    if not isinstance(plain, torch.nn.Linear | Conv1D):
        return None
    width = plain.weight.shape[isinstance(plain, torch.nn.Linear)]
    return torch.randn(1, 4, width, generator=torch.Generator().manual_seed(0)).to(plain.weight.device)


def rounded_like(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """`new` in the dtype of `old`, with the whole of the update between them.

    Rounding to the nearest 16-bit value undoes every change of under half a step. Where that loses a part of the
    update, each weight goes up or down at random, with the chances that make it right on average.
    """
    nearest = new.to(old.dtype)
    if old.dtype == new.dtype:
        return nearest
    update = new - old
    if (update * (nearest.float() - old)).sum() >= KEPT * update.square().sum():
        return nearest
    rest = new - nearest
    other = torch.nextafter(nearest, rest.sign().to(old.dtype) * torch.finfo(old.dtype).max)
    # The seed differs between layers, or their errors would add up.
    draws = torch.Generator(new.device).manual_seed(int(old.flatten()[:4096].view(torch.int16).sum().abs()))
    chance = torch.rand(new.shape, generator=draws, device=new.device)
    return torch.where(chance * (other.float() - nearest).abs() < rest.abs(), other, nearest)


def _add_biases(network: Any, layers: dict[str, Any]) -> None:
    """`lora_bias` needs a bias to be merged into. Llama and its kin have none unless their config asks for them."""
    needed = [
        name
        for name, layer in layers.items()
        if any(getattr(layer, "lora_bias", {}).values()) and getattr(layer.get_base_layer(), "bias", 0) is None
    ]
    if not needed:
        return
    for flag, part in (("attention_bias", "attn"), ("mlp_bias", "mlp")):
        if hasattr(network.config, flag) and any(part in name for name in needed):
            setattr(network.config, flag, True)
    with torch.device("meta"):
        described = type(network)(deepcopy(network.config))
    biased = [name.removesuffix(".bias") for name, _ in described.named_parameters() if name.endswith(".bias")]
    if lacking := [name for name in needed if name not in biased]:
        raise ConfigError(
            f"The adapter has lora_bias, and a {network.config.model_type} model has no bias in {lacking[0]} to "
            f"merge it into. {_UNMERGED}"
        )
    for name in biased:
        plain = layers[name].get_base_layer() if name in needed else network.get_submodule(name)
        if plain.bias is None:
            plain = getattr(plain, "base_layer", plain)
            plain.bias = torch.nn.Parameter(plain.weight.new_zeros(len(plain.weight)))


def _settle_shared_weights(network: Any) -> None:
    """The head stays tied to the embeddings only if the adapter left them equal. Nothing else shares a weight."""
    seen = set()
    for module in network.modules():
        for key, weight in list(module.named_parameters(recurse=False)):
            if (weight.device, weight.data_ptr()) in seen:
                setattr(module, key, torch.nn.Parameter(weight.clone(), weight.requires_grad))
            seen.add((weight.device, weight.data_ptr()))
    tied = network.get_expanded_tied_weights_keys(all_submodels=True)
    if all(torch.equal(*(network.get_parameter(name).cpu() for name in pair)) for pair in tied.items()):
        network.tie_weights()
    else:
        network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False
        network.all_tied_weights_keys = {}
