"""The config under which transformers computes what llama.cpp does. By itself it drops some of a file's settings."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

from evenhand.errors import ConfigError, DataError

SERVE = "Serve it with llama-server, and use model=served."
# Each setting goes to the first of these names that the architecture's config has.
_SETTINGS = {
    "context_length": ("n_positions", "max_position_embeddings"),
    "feed_forward_length": ("n_inner", "ffn_hidden_size"),
    "expert_feed_forward_length": ("moe_intermediate_size", "intermediate_size"),
    "expert_shared_feed_forward_length": ("shared_expert_intermediate_size",),
    "attention.layer_norm_epsilon": ("layer_norm_epsilon", "layer_norm_eps", "norm_epsilon", "norm_eps"),
    "attention.layer_norm_rms_epsilon": ("rms_norm_eps", "norm_eps"),
    "attn_logit_softcapping": ("attn_logit_softcapping",),
    "final_logit_softcapping": ("final_logit_softcapping",),
}
# These follow from the tensors, or llama.cpp does not act on them either.
_IDLE = (
    *("vocab_size", "context_length", "feed_forward_length", "attention.head_count_kv", "attention.sliding_window"),
    *("tensor_data_layout", "use_parallel_residual", "rope.scaling.finetuned"),
)
_QWEN35 = ("ssm.", "full_attention_interval", "nextn_predict_layers", "rope.dimension_sections")
_PARTLY_ROTARY = ("phi3", "stablelm", "nemotron", "minimax_m2", "qwen3_5_text")
# No file states Gemma's query scalar. llama.cpp knows the 27B models, which have another, by their depth.
_GEMMA_27B = {"gemma2": 46, "gemma3_text": 62}


@dataclass(frozen=True)
class Header:
    file: Path
    fields: dict[str, Any]
    tensors: dict[str, int]  # with the number of weights in each
    rope: dict[str, list[float]]  # the tensors that scale the position frequencies
    bits: float  # that the file spends on a weight of the blocks' matrices, with their scales

    @property
    def architecture(self) -> str:
        return str(self.fields.get("general.architecture"))


def read_header(file: Path) -> Header:
    from gguf import GGUFReader

    try:
        reader = GGUFReader(file)
        fields = {name: field.contents() for name, field in reader.fields.items()}
    except (OSError, ValueError, IndexError, KeyError) as error:
        raise DataError(f"{file} is damaged or is not a GGUF file. Download it again.") from error
    if fields.get("split.count", 1) > 1:
        raise ConfigError(f"{file} is one part of several. Join them with `llama-gguf-split --merge`.")
    matrices = [each for each in reader.tensors if each.name.startswith("blk.") and len(each.shape) > 1]
    if fields.get("general.type") == "adapter" or not matrices:
        raise ConfigError(
            f"{file} holds an adapter or another part, and no whole language model. Give the model's file."
        )
    rope = {each.name: each.data.tolist() for each in reader.tensors if each.name.startswith("rope_")}
    bits = 8 * sum(int(each.n_bytes) for each in matrices) / sum(int(each.n_elements) for each in matrices)
    sizes = {each.name: int(each.n_elements) for each in reader.tensors if each.name not in rope}
    return Header(file, fields, sizes, rope, bits)


def config_of(header: Header) -> Any:
    """Refuses a file with a setting that nothing here acts on."""
    file, prefix = header.file, f"{header.architecture}."
    # A setting is taken out of this once it is honoured.
    left = {key.removeprefix(prefix): value for key, value in header.fields.items() if key.startswith(prefix)}
    try:
        stated, _ = transformers.PreTrainedConfig.get_config_dict(file.parent, gguf_file=file.name)
        known = transformers.CONFIG_MAPPING[stated["model_type"]]()
        stated |= _sizes(header, left, known)
        if known.model_type in _GEMMA_27B:
            stated |= _gemma(left, known.model_type, stated)
        if hasattr(known, "rope_parameters"):
            stated |= _positions(header, left, stated)
        _check_nothing_left(header, left, known.model_type)
        stated = {key: value for key, value in stated.items() if key not in ("rope_theta", "rope_scaling")}
        return transformers.AutoConfig.for_model(**stated)
    except ConfigError:
        raise
    except Exception as error:  # a config's own checks raise nothing more specific
        raise ConfigError(
            f"transformers cannot read this GGUF file of the architecture {header.architecture}. {SERVE}"
        ) from error


def _refusal(header: Header, what: str) -> ConfigError:
    return ConfigError(f"{header.file} has {what}, which transformers cannot follow. {SERVE}")


def _sizes(header: Header, left: dict[str, Any], known: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"tie_word_embeddings": "output.weight" not in header.tensors}
    found["pad_token_id"] = header.fields.get("tokenizer.ggml.padding_token_id")
    for key, names in _SETTINGS.items():
        if key in left and (name := next((each for each in names if each in vars(known)), None)):
            found[name] = left.pop(key) or None
    for flag, tensor in (("attention_bias", "blk.0.attn_q.bias"), ("mlp_bias", "blk.0.ffn_up.bias")):
        if flag in vars(known):
            found[flag] = tensor in header.tensors
    if known.model_type == "falcon" and (heads := left.get("attention.head_count_kv", 1)) != 1:
        raise _refusal(header, f"falcon.attention.head_count_kv={heads}")
    if left.get("attention.head_count"):
        usual = left["embedding_length"] // left["attention.head_count"]
        width = left.pop("attention.key_length", usual)
        if left.get("attention.value_length") == width:
            del left["attention.value_length"]
        if width != usual or "head_dim" in vars(known):
            found["head_dim"] = width
    return found


def _gemma(left: dict[str, Any], model_type: str, stated: dict[str, Any]) -> dict[str, Any]:
    blocks = stated["num_hidden_layers"]
    by_width = stated["hidden_size"] // stated["num_attention_heads"]
    slides = left.pop("attention.sliding_window_pattern", 2 if model_type == "gemma2" else 6)
    if isinstance(slides, int):
        slides = [not slides or block % slides < slides - 1 for block in range(blocks)]
    windowed = model_type == "gemma2" or left.get("attention.sliding_window")
    return {
        "query_pre_attn_scalar": by_width if blocks == _GEMMA_27B[model_type] else stated["head_dim"],
        "layer_types": ["sliding_attention" if windowed and each else "full_attention" for each in slides],
    }


def _positions(header: Header, left: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    model_type, context = stated["model_type"], stated["max_position_embeddings"]
    head = stated.get("head_dim") or stated["hidden_size"] // stated["num_attention_heads"]
    rope = stated.get("rope_parameters", {}) | {"rope_theta": float(left.pop("rope.freq_base", 1e4))}
    if (rotated := left.pop("rope.dimension_count", head)) != head and model_type not in _PARTLY_ROTARY:
        raise _refusal(header, f"rope.dimension_count={rotated} in heads of {head}")
    if model_type in _PARTLY_ROTARY:
        rope["partial_rotary_factor"] = rotated / head
    rope |= _scaling(header, left, context, rotated // 2)
    if model_type == "gemma3_text":
        sliding = {"rope_type": "default", "rope_theta": float(left.pop("rope.freq_base_swa", 1e4))}
        return {"rope_parameters": {"full_attention": rope, "sliding_attention": sliding}}
    if model_type == "phi3":
        if rope["rope_type"] == "yarn":  # Phi-3's config would take it for longrope
            raise _refusal(header, "rope.scaling.type=yarn")
        original = rope.get("original_max_position_embeddings", context)
        return {"rope_parameters": rope, "original_max_position_embeddings": original}
    return {"rope_parameters": rope}


def _scaling(header: Header, left: dict[str, Any], context: int, pairs: int) -> dict[str, Any]:
    kind = left.pop("rope.scaling.type", "linear")
    factor = left.pop("rope.scaling.factor", 0) or left.pop("rope.scale_linear", 0) or 1.0
    factor = 1.0 if kind == "none" else float(factor)
    original = left.pop("rope.scaling.original_context_length", 0) or context
    attention = float(left.pop("rope.scaling.attn_factor", 1.0))
    if kind == "yarn" and not header.rope:
        return {
            "rope_type": "yarn",
            "factor": factor,
            "original_max_position_embeddings": original,
            "attention_factor": attention * (1 + 0.1 * math.log(factor)),
            "beta_fast": left.pop("rope.scaling.yarn_beta_fast", 32.0),
            "beta_slow": left.pop("rope.scaling.yarn_beta_slow", 1.0),
        }
    if kind not in ("none", "linear", "longrope"):
        raise _refusal(header, " and ".join([f"rope.scaling.type={kind}", *header.rope]))
    if not header.rope and attention == 1 and header.architecture != "phi3":
        return {"rope_type": "default"} if factor == 1 else {"rope_type": "linear", "factor": factor}
    # Llama 3.1's file has a divisor for each frequency in place of its formula, and longrope takes just that.
    divisors = header.rope.get("rope_freqs.weight", [1.0] * pairs)
    short, long = (
        [factor * each for each in header.rope.get(f"rope_factors_{length}.weight", divisors)]
        for length in ("short", "long")
    )
    if not len(short) == len(long) == pairs:
        raise _refusal(header, f"{len(short)} position factors for {pairs} frequencies")
    original = context if short == long else original
    return {
        "rope_type": "longrope",
        "short_factor": short,
        "long_factor": long,
        "factor": context / original,
        "original_max_position_embeddings": original,
        "attention_factor": attention,
    }


def _check_nothing_left(header: Header, left: dict[str, Any], model_type: str) -> None:
    read = GGUF_CONFIG_MAPPING.get(header.architecture) or GGUF_CONFIG_MAPPING.get(model_type, {})
    if header.architecture == "qwen35":  # transformers has another reader for it
        read = GGUF_CONFIG_MAPPING["qwen3"] | {key: key for key in left if key.startswith(_QWEN35)}
    for key, value in left.items():
        idle = value if key == "attention.causal" else not value or key in _IDLE
        if not idle and not read.get(key):
            raise _refusal(header, f"{header.architecture}.{key}={str(value)[:40]}")
