"""Write a checkpoint with a byte-level tokenizer, such as SmolLM2, as a float32 GGUF file.

    python scripts/write_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --pre-tokenizer smollm
    llama-quantize smollm2.gguf smollm2-Q4_K_M.gguf Q4_K_M

Packaged builds of llama.cpp have the quantizer but no converter. This one knows Llama, Qwen 2 and 3, Phi-3, and
Gemma 2 and 3. For other architectures and tokenizers, use llama.cpp's own.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import transformers

ARCHITECTURES = {
    name: name.removesuffix("_text") for name in ("llama", "qwen2", "qwen3", "phi3", "gemma2", "gemma3_text")
}


def write(
    network: Any, tokenizer: Any, file: Path, pre_tokenizer: str = "gpt-2", more: Callable[[Any], Any] | None = None
) -> Path:
    """`more` is given the writer, to add settings or tensors."""
    config = network.config
    if (architecture := ARCHITECTURES.get(config.model_type)) is None:
        raise SystemExit(f"This script cannot write a {config.model_type} model. Use llama.cpp's converter.")
    writer = gguf.GGUFWriter(file, architecture)
    head = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    _add_tokenizer(writer, tokenizer, pre_tokenizer)
    _add_positions(writer, network, head)
    if architecture.startswith("gemma"):
        writer.add_sliding_window(config.sliding_window)
        for name in ("attn_logit_softcapping", "final_logit_softcapping"):
            if cap := getattr(config, name):
                writer.add_float32(f"{architecture}.{name}", cap)
    if more:
        more(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    for name, weight in network.named_parameters():  # a tied head is not among them
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            # Within a head, two halves become interleaved pairs.
            weight = weight.view(-1, 2, head // 2, *weight.shape[1:]).transpose(1, 2).reshape(weight.shape)
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            weight = weight + 1
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weight.detach().float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def _add_positions(writer: Any, network: Any, head: int) -> None:
    rope = network.config.rope_parameters
    if "sliding_attention" in rope:
        writer.add_rope_freq_base_swa(rope["sliding_attention"]["rope_theta"])
        rope = rope["full_attention"]
    kind, rotated = rope["rope_type"], int(head * rope.get("partial_rotary_factor", 1))
    writer.add_rope_dimension_count(rotated)
    writer.add_rope_freq_base(rope["rope_theta"])
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    elif kind == "llama3":
        unscaled = rope["rope_theta"] ** -(np.arange(0, rotated, 2) / rotated)
        writer.add_tensor("rope_freqs.weight", np.float32(unscaled / network.model.rotary_emb.inv_freq.numpy()))
    elif kind == "longrope":
        writer.add_rope_scaling_attn_factors(network.model.rotary_emb.attention_scaling)
        for length in ("long", "short"):
            writer.add_tensor(f"rope_factors_{length}.weight", np.float32(rope[f"{length}_factor"]))
    elif kind != "default":
        raise SystemExit(f"A GGUF file cannot state {kind} position scaling.")
    if kind in ("yarn", "longrope"):
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _add_tokenizer(writer: Any, tokenizer: Any, pre_tokenizer: str) -> None:
    special = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in range(len(tokenizer))]
    )
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(tokenizer.encode("a")[0] == tokenizer.bos_token_id)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--pre-tokenizer", default="gpt-2", help="llama.cpp's name for the way that text is split")
    given = parser.parse_args()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype="float32")
    write(loaded, transformers.AutoTokenizer.from_pretrained(given.model), given.file, given.pre_tokenizer)
