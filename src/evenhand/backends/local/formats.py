"""Compressed checkpoints: which can be read, and the two layouts that must first be rewritten for transformers."""

import json
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from evenhand.errors import ConfigError, DataError
from evenhand.models import hub

COMPRESSED = "compressed-tensors"
_LIBRARIES = {COMPRESSED: "compressed_tensors", "awq": "compressed_tensors", "bitsandbytes": "bitsandbytes"}
_UNPACKED = ("dense", "fakequant")
_SPARSE_FORMATS = ("dense", "sparse-24-bitmask", "sparse-bitmask")


def require(library: str, user: str) -> None:
    if find_spec(library) is None:
        raise ConfigError(
            f"{user} needs {library}. Install it with `pip install 'evenhand[quantize]'`, or `make install`."
        )


def take_sparsity(config: Any) -> dict[str, Any]:
    """Remove from a config, and return, the account of its pruning, which transformers no longer reads."""
    stated = vars(config).pop("quantization_config", None) or vars(config).pop("compression_config", None) or {}
    sparsity = stated.pop("sparsity_config", None) or {}
    quantized = stated.get("config_groups") or stated.get("kv_cache_scheme")
    if quantized:
        stated.setdefault("quant_method", COMPRESSED)
        # Older releases of the library wrote this status for weights that they had packed.
        if stated.get("quantization_status") == "frozen" and stated.get("format", "dense") not in _UNPACKED:
            stated["quantization_status"] = "compressed"
    if quantized or (stated and stated.get("quant_method") != COMPRESSED and not sparsity):
        config.quantization_config = stated
    if sparsity.get("format", "dense") not in _SPARSE_FORMATS:
        raise ConfigError(f"The sparse format {sparsity['format']} cannot be read. Save the model's weights as dense.")
    return sparsity


def method_of(config: Any) -> str | None:
    stated = getattr(config, "quantization_config", None)
    if stated is None:
        return None
    name = (stated if isinstance(stated, dict) else stated.to_dict()).get("quant_method", "bitsandbytes")
    return str(getattr(name, "value", name))


def check_readable(config: Any) -> None:
    if (name := method_of(config)) is None:
        return None
    stated = config.quantization_config
    if name == "awq" and (stated.get("bits", 4), str(stated.get("version", "gemm")).lower()) != (4, "gemm"):
        raise ConfigError(
            f"Of AWQ, only 4-bit gemm can be read, and not {stated.get('bits')}-bit {stated.get('version')}."
        )
    if name == COMPRESSED and (stated.get("format") == "marlin-24" or not stated.get("config_groups")):
        what = "marlin-24" if stated.get("config_groups") else "with only a quantized key-value cache"
        raise ConfigError(f"The format {COMPRESSED} {what} cannot be read. Use a checkpoint that is pack-quantized.")
    if name in _LIBRARIES:
        require(_LIBRARIES[name], f"A checkpoint in the format {name}")
        return _check_compressed(stated) if name == COMPRESSED else None
    from transformers.quantizers import AutoHfQuantizer

    try:
        AutoHfQuantizer.from_config(stated, pre_quantized=True).validate_environment(device_map=None)
    except (ImportError, ValueError, RuntimeError) as error:
        raise ConfigError(
            f"The quantization format {name} cannot be loaded here: {str(error).strip().splitlines()[0][:200]} "
            f"Install what it needs, or use a checkpoint in one of: {', '.join(_LIBRARIES)}."
        ) from error


def _check_compressed(stated: dict[str, Any]) -> None:
    from compressed_tensors.config import CompressionFormat
    from transformers import CompressedTensorsConfig

    layout, status = stated.get("format", "dense"), stated.get("quantization_status")
    try:
        CompressedTensorsConfig.from_dict(deepcopy(stated))
    except ValidationError as error:
        first = error.errors()[-1] if error.errors()[0]["type"] == "list_type" else error.errors()[0]
        reason = f"{first['loc'][-1]}={first['input']!r}" if first["loc"] else first["msg"]
    else:
        if layout not in (*_UNPACKED, *(each.value for each in CompressionFormat)):
            reason = f"format={layout!r}"
        elif layout not in _UNPACKED and status not in ("compressed", "decompressed"):
            reason = f"format={layout!r} and quantization_status={status!r}"
        else:
            return
    raise ConfigError(
        f"The installed {COMPRESSED} library cannot read a checkpoint with {reason}. "
        "Use another quantization of this model, or quantize the original with method=gptq or method=rtn."
    )


def must_rewrite(config: Any, sparsity: dict[str, Any]) -> bool:
    return bool(sparsity) or method_of(config) == "awq"


def rewrite(source: Path, config: Any, target: Path) -> None:
    """Write the weights and config of an AutoAWQ checkpoint as compressed-tensors, or a sparse one's as dense."""
    if method_of(config) == "awq":
        from compressed_tensors.entrypoints.convert import AutoAWQConverter, convert_checkpoint

        return convert_checkpoint(source, target, converter=AutoAWQConverter.from_pretrained(str(source)), device="cpu")
    places: dict[str, str] = {}
    waiting: dict[str, torch.Tensor] = {}  # a layer's parts may lie in two shards
    for number, file in enumerate(sorted(hub.local_weights(source))):
        waiting |= load_file(file)
        dense, shard = _expanded(waiting), f"model-{number}.safetensors"
        save_file(dense, target / shard, {"format": "pt"})
        places |= dict.fromkeys(dense, shard)
    if any(name.endswith((".compressed", ".bitmask")) for name in waiting):
        raise DataError(f"{source} lacks a part of a sparse layer. Download or save it again.")
    (target / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return config.save_pretrained(target)


def _expanded(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Take out of `tensors` the plain ones and the sparse layers that are complete."""
    parts = (".compressed", ".bitmask", ".shape", ".row_offsets")
    dense = {name: tensors.pop(name) for name in list(tensors) if not name.endswith(parts)}
    for layer in [name.removesuffix(".bitmask") for name in tensors if name.endswith(".bitmask")]:
        if all(layer + part in tensors for part in parts[:3]):
            values, bits, shape = (tensors.pop(layer + part) for part in parts[:3])
            rows, columns = shape.flatten().tolist()
            kept = torch.from_numpy(np.unpackbits(bits.numpy(), axis=-1, count=columns, bitorder="little")).bool()
            weight = values.new_zeros(rows, columns)
            weight[kept] = values.flatten()
            dense[layer.removesuffix(".weight") + ".weight"] = weight
    return dense
