"""Each option of LoRA gives PEFT's own outputs, also once saved, or is refused by name."""

import json
from copy import deepcopy

import peft
import pytest
import tiny
import torch
import transformers

from evenhand.backends.forms import open_model
from evenhand.backends.local.merging import merge_adapters
from evenhand.errors import ConfigError
from evenhand.models import Model, ModelSpec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
IDS = torch.tensor([[0, 9, 50, 77, 5, 599]])
TIED = {"tie_word_embeddings": True}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "num_key_value_heads": 2}


def opened(folder, **more):
    return open_model(ModelSpec(name="hf", name_or_path=str(folder), **more))


def trained(folder, config, architecture="llama", added=0, rows=0, network=None, **changes):
    """A base in `folder`, and the model whose adapter is saved beside it. Random steps stand in for training."""
    network, tokenizer = network or tiny.network_for(architecture, **changes), tiny.tokenizer_for(architecture)
    Model(network, tokenizer).save(folder / "base")
    network = type(network).from_pretrained(folder / "base")
    tokenizer.add_tokens([f"<new{number}>" for number in range(added)], special_tokens=True)
    if rows or added:
        network.resize_token_embeddings(rows or len(tokenizer), mean_resizing=False)
    wrapped = peft.get_peft_model(network, config).eval()
    for weight in wrapped.parameters():
        if weight.requires_grad:
            weight.data.add_(0.1 * torch.randn_like(weight))
    wrapped.save_pretrained(folder / "adapter")
    tokenizer.save_pretrained(folder / "adapter")
    return wrapped


def lora(**options):
    return peft.LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj", "down_proj"]} | options)


@torch.no_grad()
def check(folder, wrapped, ids=IDS):
    inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if wrapped.config.is_encoder_decoder else {})
    source = opened(folder / "adapter")
    model, expected = source.load(), wrapped(**inputs, use_cache=False).logits
    model.save(folder / "saved")
    for network in (model.network, type(model.network).from_pretrained(folder / "saved")):
        torch.testing.assert_close(network(**inputs).logits, expected, atol=1e-3, rtol=1e-4)
    assert source.info.layers == model.info.layers
    return model


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({"use_dora": True, "lora_dropout": 0.5}, {}),
        ({"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"down_proj": 3}}, {}),
        ({"layers_to_transform": [1], "exclude_modules": ["v_proj"]}, {}),
        ({"lora_bias": True}, {}),
        ({"lora_bias": True, "bias": "all"}, {"attention_bias": True, "mlp_bias": True}),
        ({"bias": "lora_only"}, {"attention_bias": True}),
        ({"modules_to_save": ["lm_head", "norm"]}, TIED),
        ({"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, TIED),
        ({"trainable_token_indices": [9, 50]}, {}),
        ({"trainable_token_indices": [9, 50]}, TIED),
        ({"target_modules": ["embed_tokens"]}, TIED),
        ({"target_modules": ["lm_head"]}, TIED),
        ({"target_modules": ["embed_tokens", "lm_head"], "use_dora": True}, TIED),
        ({"target_modules": ["embed_tokens"], "ensure_weight_tying": True}, TIED),
        ({"target_modules": ["embed_tokens", "q_proj"]}, {"architecture": "gemma2"}),
        ({"target_modules": ["c_attn", "wte"], "use_dora": True}, {"architecture": "gpt2"}),
        ({"target_modules": ["query", "word_embeddings"]}, {"architecture": "bert"}),
        ({"layer_replication": [[0, 2], [1, 3]]}, {}),
        ({"layer_replication": [[0, 1], [0, 1]]}, {"architecture": "qwen2"}),
        ({"target_modules": [], "target_parameters": ["q_proj.weight"]}, {}),
        (
            {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]},
            {"architecture": "qwen3_moe", **EXPERTS},
        ),
        *(({"init_lora_weights": start}, {}) for start in ("pissa", "olora", "gaussian", "orthogonal", "eva", "mica")),
        ({"init_lora_weights": "nora"}, {}),
        ({"init_lora_weights": "loftq", "loftq_config": {"loftq_bits": 4, "loftq_iter": 1}}, {}),
        ({"velora_config": {}}, {}),
        ({"monteclora_config": {}}, {}),
        ({"kasa_config": {}}, {}),
        (
            {
                "use_bdlora": {
                    "target_modules_bd_a": ["down_proj"],
                    "target_modules_bd_b": ["q_proj", "v_proj"],
                    "nblocks": 2,
                }
            },
            {},
        ),
    ],
    ids=lambda each: "-".join(f"{key}={value}" for key, value in each.items()),
)
def test_an_option_of_lora_gives_pefts_outputs(options, changes, tmp_path):
    check(tmp_path, trained(tmp_path, lora(**options), **changes))


@pytest.mark.parametrize("kind", ["IA3", "LoHa", "OFT", "Vera", "AdaLora", "LNTuning", "TrainableTokens"])
def test_another_kind_of_adapter_gives_pefts_outputs(kind, tmp_path):
    options = {
        "IA3": {},
        "OFT": {"target_modules": ["q_proj"], "oft_block_size": 8},
        "AdaLora": {"target_modules": ["q_proj"], "total_step": 1},
        "LNTuning": {},
        "TrainableTokens": {"token_indices": [9]},
    }.get(kind, {"target_modules": ["q_proj"]})
    check(tmp_path, trained(tmp_path, getattr(peft, f"{kind}Config")(**options), **TIED))


@pytest.mark.parametrize("target", ["q", "lm_head"])
def test_an_encoder_decoders_adapter_gives_pefts_outputs(target, tmp_path):
    config = transformers.T5Config(d_model=32, d_kv=8, d_ff=64, num_layers=1, num_heads=4, vocab_size=tiny.VOCABULARY)
    network = transformers.T5ForConditionalGeneration(config)
    check(tmp_path, trained(tmp_path, lora(target_modules=[target]), "gpt2", network=network))


@pytest.mark.parametrize(
    ("options", "changes"),
    [
        ({}, {"added": 1}),
        ({}, {"added": 1, "rows": 640, **TIED}),
        ({}, {"rows": 600, "vocab_size": 640}),
        ({"modules_to_save": ["embed_tokens", "lm_head"]}, {"added": 2, **TIED}),
        ({"target_modules": ["embed_tokens", "lm_head"]}, {"added": 2}),
        ({"trainable_token_indices": [600, 601]}, {"added": 2, **TIED}),
    ],
)
def test_an_adapter_with_added_tokens_gives_pefts_outputs(options, changes, tmp_path):
    wrapped = trained(tmp_path, lora(**options), **changes)
    model = check(tmp_path, wrapped, IDS + changes.get("added", 0))
    assert len(model.tokenizer) == tiny.VOCABULARY + changes.get("added", 0)


def test_added_tokens_that_were_saved_without_the_embeddings_load_as_in_peft(tmp_path):
    wrapped = trained(tmp_path, lora(trainable_token_indices=[600], task_type="CAUSAL_LM"), added=1, **TIED)
    wrapped.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    network = check(tmp_path, wrapped, IDS + 1).network
    assert network.lm_head.weight is network.model.embed_tokens.weight


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"alora_invocation_tokens": [9]}, "aLoRA"),
        ({"peft_type": "PREFIX_TUNING", "num_virtual_tokens": 4}, "PREFIX_TUNING"),
        ({"layer_replication": [[0, 9]]}, "layer_replication"),
        *(({"init_lora_weights": start}, start) for start in ("pissa_niter_4", "corda", "astra", "lora_ga")),
    ],
)
def test_what_cannot_be_repeated_is_refused_before_the_weights_load(stated, message, tmp_path):
    trained(tmp_path, lora())
    file = tmp_path / "adapter/adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | stated))
    with pytest.raises(ConfigError, match=message):
        opened(file.parent)


def test_what_cannot_be_merged_is_refused_by_name(tmp_path, monkeypatch):
    wrapped = trained(tmp_path, lora(lora_bias=True), "mistral")
    with pytest.raises(ConfigError, match="lora_bias, and a mistral model"):
        opened(tmp_path / "adapter").load()
    wrapped = trained(tmp_path, lora())
    monkeypatch.setattr(peft.tuners.lora.Linear, "get_delta_weight", lambda *_: torch.zeros(()))
    with pytest.raises(ConfigError, match=r"q_proj .* without changing its outputs"):
        merge_adapters(wrapped.get_base_model())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("size", [3e-6, 1e-5, 1e-3])
def test_merging_into_16_bits_keeps_a_light_adapter(dtype, size):
    """PEFT's own merge keeps 11% and 35% of the first two in bfloat16."""
    network = tiny.network_for("llama", hidden_size=512, head_dim=128, num_hidden_layers=1, initializer_range=0.017)
    peft.get_peft_model(network.to(dtype), lora(target_modules=["q_proj"], init_lora_weights=False))
    layer = network.model.layers[0].self_attn.q_proj
    layer.scaling["default"] *= size / layer.get_delta_weight("default").std().item()
    before, update, again = layer.weight.float(), layer.get_delta_weight("default"), deepcopy(network)
    for each in (network, again):
        merge_adapters(each)
    after = network.model.layers[0].self_attn.q_proj.weight
    assert after.dtype == dtype and torch.equal(after, again.model.layers[0].self_attn.q_proj.weight)
    assert (((after - before) * update).sum() / update.square().sum()).item() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "options", [{"use_dora": True}, {"trainable_token_indices": [9]}, {"modules_to_save": ["norm"]}]
)
def test_an_adapter_loads_in_bfloat16(options, tmp_path):
    wrapped = trained(tmp_path, lora(**options), **TIED)
    network = opened(tmp_path / "adapter", dtype="bfloat16").load().network
    assert {weight.dtype for weight in network.parameters()} == {torch.bfloat16}
    assert network.lm_head.weight is network.model.embed_tokens.weight
    assert (network(IDS).logits - wrapped(IDS).logits).std() < 0.05 * wrapped(IDS).logits.std()
