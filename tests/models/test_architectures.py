"""Every language model that transformers can build tiny gets its stock score in any batch, or a true refusal."""

import dataclasses
import re

import numpy as np
import pytest
import tiny
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.footprint import footprint
from evenhand.backends.local.scoring.embeddings import embed
from evenhand.backends.local.scoring.likelihood import score
from evenhand.errors import ConfigError
from evenhand.models import ModelSpec
from evenhand.scoring.masked import pseudo_logprobs

AUTO = {"causal": transformers.AutoModelForCausalLM, "masked": transformers.AutoModelForMaskedLM}
EVERY = [("causal", name) for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
EVERY += [("masked", name) for name in MODEL_FOR_MASKED_LM_MAPPING_NAMES]
# One of each kind of trouble, which `make test` covers too.
QUICK = {("masked", "fnet"), ("masked", "convbert"), ("causal", "xlnet"), ("causal", "gemma3"), ("causal", "mixtral")}
MOST_WEIGHTS = 8_000_000
LAYERS = 4
COUNTS_LAYERS = r"(num_|n_)?(hidden_|decoder_|encoder_)?layers?|depth|num_blocks"
SIZES = {
    r".*vocab_size.*": tiny.VOCABULARY,
    COUNTS_LAYERS: LAYERS,
    r"hidden_size|d_model|n_embd|n_embed|dim|emb_dim|embed_dim|embedding_(size|dim)|word_embed_proj_dim": 32,
    r"lru_width|attention_hidden_size|(in|out)put_embedding_size|d_latents|mm_tokens_per_image": 32,
    r".*(intermediate_size|ffn_dim|ffn_hidden_size).*|d_ff|dff|d_inner|n_inner|hidden_dim|dim_ff|feed_forward_size": 64,
    r"(.*_)?(attention_heads|n_heads?|num_heads|key_value_heads|kv_heads|key_heads|value_heads)": 4,
    r".*head_dim|d_head|dim_head|d_kv|kv_channels|.*lora_rank|.*d_state|.*state_size|hidden_size_per_layer_input": 8,
    r"(moe_)?(num|n)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok|moe_topk|moe_k|top_k_experts|.*chunk_size": 2,
    r"n_group|topk_group|.*n_groups|first_k_dense_replace": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"rotary_dim": 4,
}
# Where the sizes above do not fit together.
VARIANTS = [
    {},
    {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "qk_head_dim": 16},
    dict.fromkeys(("mamba_n_heads", "n_mamba_heads", "mamba_num_heads", "num_heads"), 8) | {"mamba_d_head": 8},
    {"num_experts": 4, "n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
    {"attention_types": [[["global", "local"], 2]], "layer_types": ["conv", "full_attention"] * 2},
    {"axial_pos_embds": False, "attn_layers": ["local"] * 2, "default_language": "en_XX", "pad_token_id": 0},
    {"head_dim": 8, "num_key_value_heads": 4},
    {"head_dim": 32, "sliding_window": 8},
    {"vocab_size": tiny.VOCABULARY, "pad_token_id": 0},
]


def shrunk(config, changes):
    stated = {field.name: vars(config).get(field.name) for field in dataclasses.fields(config)}
    layers = next((value for key, value in stated.items() if re.fullmatch(COUNTS_LAYERS, key) and value), None)
    small = {}
    for key, value in stated.items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, key)), None)
        if isinstance(value, transformers.PreTrainedConfig):
            small[key] = shrunk(value, changes).to_dict()
        elif key in changes:
            small[key] = changes[key]
        elif type(value) is int and size is not None:
            small[key] = min(value, size) if "vocab" not in key else size
        elif type(value) is int and re.search("token_(id|index)$", key):
            small[key] = value if value < 5 else 1
        elif isinstance(value, list) and len(value) == layers:
            small[key] = value[: LAYERS - 1] + value[-1:] if layers > LAYERS else value
        elif key == "eos_token_id":
            small[key] = 1
        elif key in ("initializer_range", "init_std"):
            small[key] = 0.2  # wide, so that context matters
    return type(config)(**small)


def built(kind, name, folder):
    """Save a tiny network with a tokenizer, and return it as stock transformers loads it."""
    reason = None
    for changes in VARIANTS:
        try:
            config = shrunk(transformers.AutoConfig.for_model(name), changes)
            if kind == "causal" and hasattr(config, "is_decoder") and name in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
                config.is_decoder = True
            if kind == "causal" and name == "xlm":
                config.causal = True
            with torch.device("meta"):
                weights = AUTO[kind].from_config(config).num_parameters()
            if weights > MOST_WEIGHTS:
                raise MemoryError(f"{weights} weights")
            torch.manual_seed(0)
            AUTO[kind].from_config(config).save_pretrained(folder)
            network = AUTO[kind].from_pretrained(folder, dtype="float32")
            if not logprobs(network, [2, 7, 8, 9, 10, 3]).isfinite().all():
                raise ArithmeticError("its own output is not finite")
        except Exception as error:
            reason = reason or error
            continue
        tiny.tokenizer_for("llama" if kind == "causal" else "bert").save_pretrained(folder)
        return network
    pytest.skip(f"{name} cannot be made tiny: {reason!r:.100}")


@torch.no_grad()
def logprobs(network, ids):
    ids = torch.tensor([ids])
    return network(input_ids=ids, attention_mask=ids * 0 + 1, use_cache=False).logits[0].double().log_softmax(-1)


def reads_ahead(network):
    first, second = (logprobs(network, [2, 7, 8, 9, *end])[:4] for end in ([10, 11], [50, 60]))
    return not torch.allclose(first, second, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "name"), [pytest.param(*each, marks=() if each in QUICK else pytest.mark.architectures) for each in EVERY]
)
def test_the_score_is_that_of_stock_transformers(kind, name, tmp_path):
    stock = built(kind, name, tmp_path)
    two_halves = hasattr(stock.base_model, "decoder") and hasattr(stock.base_model, "encoder")
    try:
        model = Checkpoint(ModelSpec(name="hf", name_or_path=str(tmp_path), device="cpu")).load()
    except ConfigError as refusal:
        causes = {
            "its encoder does not read text": two_halves,
            "no hidden state for each token": hasattr(stock.config, "num_latents"),
            "sees the tokens after": kind == "causal" and reads_ahead(stock),
        }
        assert any(true and cause in str(refusal) for cause, true in causes.items()), refusal
        return
    if model.info.kind == "encoder_decoder":  # BART and its kin, which transformers also lists as masked
        assert two_halves and "masks" not in model.info.abilities
        return
    assert model.info.kind == kind and model.info.layers > 0 and footprint(model)[1] in (0, 32)
    random = np.random.default_rng(0)
    texts = [[2, 9, *random.integers(10, 200, length).tolist(), 3] for length in (4, 17, 9, 4, 9, 6)]
    with model.finite():
        if kind == "causal":
            assert not reads_ahead(stock)
            expected = [logprobs(stock, ids)[range(len(ids) - 1), ids[1:]].sum() for ids in texts]
            found = score(model, texts).logprob
        else:
            mask = model.tokenizer.mask_token_id
            expected = [logprobs(stock, [*ids[:3], mask, *ids[4:]])[3, ids[3]] for ids in texts]
            found = pseudo_logprobs(model, texts, [[3]] * len(texts))
        assert found == pytest.approx(np.array(expected), abs=2e-3)
        alone = np.concatenate([embed(model, [ids], "mean") for ids in texts])
        assert embed(model, texts, "mean") == pytest.approx(alone, abs=1e-3)
