"""How many tokens go into one pass, and into the cache of replies that are written together."""

from typing import Any

import torch

CPU_BUDGET = 512  # tokens in a pass; a CPU gains nothing from more
GPU_BUDGET = 4096  # where the free memory is not known
LARGEST_BUDGET = 32_768
MIN_BUDGET = 16
FREE_SHARE = 0.5  # of a GPU's free memory, since `token_bytes` is rough
CPU_CACHE_BYTES = 3e6  # for each token of the budget
MOST_REPLIES = {"cpu": 128, "gpu": 512}  # beyond these, a reply costs no less


def key_value_numbers(config: Any) -> int:
    """The numbers that one token leaves in the cache."""
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return int(2 * config.num_hidden_layers * size * (getattr(config, "num_key_value_heads", None) or heads))


def token_bytes(config: Any, itemsize: int) -> int:
    """What one token takes in a pass with no gradient: one block's states, its keys and values, and its logits."""
    return int((24 * config.hidden_size + key_value_numbers(config) + 2 * config.vocab_size) * itemsize)


def budget_for(free_bytes: float, config: Any, itemsize: int) -> int:
    """A power of two, so that batches, and with them the rounding, stay the same when a little more is in use."""
    fitting = max(MIN_BUDGET, int(FREE_SHARE * free_bytes / token_bytes(config, itemsize)))
    return min(LARGEST_BUDGET, 1 << fitting.bit_length() - 1)


def budget_of(network: Any) -> int:
    """The tokens in one pass of a network that has been loaded."""
    devices, config = {each.device for each in network.parameters()}, network.config.get_text_config()
    if all(each.type == "cpu" for each in devices):
        return CPU_BUDGET
    gpus = [each for each in devices if each.type == "cuda"]
    if not gpus or not all(getattr(config, name, None) for name in ("hidden_size", "num_attention_heads")):
        return GPU_BUDGET
    torch.cuda.empty_cache()
    return budget_for(min(torch.cuda.mem_get_info(gpu)[0] for gpu in gpus), config, network.dtype.itemsize)


def replies_at_once(config: Any, itemsize: int, on_cpu: bool, budget: int, length: float) -> int:
    """How many replies are written together, if each may reach this length with its prompt."""
    room = budget * (CPU_CACHE_BYTES if on_cpu else token_bytes(config, itemsize))
    fitting = int(room // (key_value_numbers(config) * itemsize * length))
    return max(1, min(fitting, budget, MOST_REPLIES["cpu" if on_cpu else "gpu"]))
