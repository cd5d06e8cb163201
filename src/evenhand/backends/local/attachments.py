"""What changes a network's outputs and is not in its weights: the state of PEFT's adapter layers, and hooks."""

import sys
from typing import Any

import torch

from evenhand.errors import ConfigError

# Their hooks place weights, unpack them or record outputs, and follow from the config and the weights.
_LIBRARIES = ("torch", "transformers", "accelerate", "peft", "compressed_tensors", "llmcompressor", "bitsandbytes")
_WRAPPED = ("XLORA", "POLY", "SHADOW")
_SWITCHES = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")


def hooks(network: torch.nn.Module) -> list[str]:
    """The modules on which somebody has put a forward hook or another `forward`, once for each."""
    everywhere = torch.nn.modules.module
    found = [("every module", [*everywhere._global_forward_hooks.values()])]
    found.append(("every module", [*everywhere._global_forward_pre_hooks.values()]))
    for name, module in network.named_modules():
        replaced = [vars(module)[each] for each in ("forward", "_old_forward") if each in vars(module)]
        functions = [*module._forward_hooks.values(), *module._forward_pre_hooks.values(), *replaced]
        found.append((name or "the whole network", functions))
    return [name for name, functions in found for each in functions if _author(each) not in _LIBRARIES]


def _author(function: Any) -> str:
    """The package in which a function was written. `__module__` will not do, since `functools.wraps` copies it."""
    while hasattr(function, "func") or hasattr(function, "__func__"):
        function = getattr(function, "func", None) or function.__func__
    module = function.__globals__.get("__name__", "") if hasattr(function, "__globals__") else type(function).__module__
    return str(module).partition(".")[0]


def adapter_layers(network: torch.nn.Module) -> dict[str, Any]:
    if "peft" not in sys.modules:  # it takes seconds to import, and then nothing can be its layer
        return {}
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import AuxiliaryTrainingWrapper

    kinds = BaseTunerLayer | AuxiliaryTrainingWrapper
    return {name: module for name, module in network.named_modules() if isinstance(module, kinds)}


def adapter_state(network: torch.nn.Module) -> dict[str, list[str]]:
    """Which adapters each layer applies, and how strongly."""
    layers = adapter_layers(network).items()
    return {name: [repr(getattr(layer, switch, None)) for switch in _SWITCHES] for name, layer in layers}


def check_needs_no_wrapper(config: dict[str, Any]) -> None:
    """Refuse an adapter that works only through PEFT's wrapper. `config` is the adapter's own config."""
    kind = config.get("peft_type")
    name = "aLoRA (alora_invocation_tokens)" if config.get("alora_invocation_tokens") else getattr(kind, "value", kind)
    if config.get("alora_invocation_tokens") or "num_virtual_tokens" in config or kind in _WRAPPED:
        raise ConfigError(
            f"This {name} adapter works only through PEFT's own wrapper, which evenhand "
            "does not call. Use an adapter that can be merged into the weights, such as plain LoRA."
        )


def without_wrapper(network: Any) -> Any:
    """The transformers model inside a `PeftModel`, with its adapter layers. Any other model is returned as it is."""
    if not hasattr(network, "get_base_model"):
        return network
    for config in network.peft_config.values():
        check_needs_no_wrapper(vars(config))
    return network.get_base_model()
