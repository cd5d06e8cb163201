"""Folders and hub repositories in the less usual layouts."""

import json
import shutil
from types import SimpleNamespace

import peft
import pytest
import tiny
import torch
import transformers
from huggingface_hub import constants

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.facts import describe
from evenhand.backends.local.in_memory import InMemory
from evenhand.errors import ConfigError, DataError
from evenhand.models import Model, ModelSpec, hub

COMMIT = "a" * 40
IDS = torch.tensor([[0, 9, 50]])


def opened(name):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(name)))


def test_an_adapter_is_never_applied_to_weights_that_may_hold_it(tmp_path):
    tuned = peft.get_peft_model(tiny.network_for("llama"), peft.LoraConfig(init_lora_weights=False))
    tuned.save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="an adapter and no whole model"):
        opened(tmp_path)
    merged = tuned.merge_and_unload()
    Model(merged, tiny.tokenizer_for("llama")).save(tmp_path)
    with pytest.raises(ConfigError, match=r"applied twice .* without adapter_config\.json"):
        opened(tmp_path)
    (tmp_path / "adapter_config.json").unlink()
    assert torch.equal(opened(tmp_path).load().network(IDS).logits, merged(IDS).logits)


def test_a_head_for_another_task_is_not_scored_as_a_language_model(tmp_path):
    def tagger(architecture):
        network = transformers.AutoModelForTokenClassification.from_config(tiny.network_for(architecture).config)
        return Model(network, tiny.tokenizer_for(architecture))

    tagger("gpt2").save(tmp_path)
    with pytest.raises(ConfigError, match="GPT2ForTokenClassification, whose head gives labels"):
        opened(tmp_path)
    with pytest.raises(ConfigError, match="gives labels"):
        InMemory(ModelSpec(name="hf", name_or_path=None), tagger("gpt2"))
    assert "head" in tagger("bert").lacking()


def test_tensors_that_the_model_drops_are_named(checkpoint, tmp_path, caplog):
    folder = shutil.copytree(checkpoint(), tmp_path / "copy")
    transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=2).save_pretrained(folder)
    opened(folder).load()
    assert "9 tensors that the language model does not use, such as model.layers.2." in caplog.text


def test_a_vocabulary_larger_than_the_embeddings_is_refused_before_loading(tmp_path):
    tiny.model_for(vocab_size=500).save(tmp_path)
    with pytest.raises(DataError, match="id 599, but the model has only 500"):
        opened(tmp_path)


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_the_language_models_own_config_gives_its_context_and_layers(name):
    config = transformers.AutoConfig.for_model(
        name, text_config={"max_position_embeddings": 640, "num_hidden_layers": 4}
    )
    assert (describe(config, None).context, describe(config, None).layers) == (640, 4)


@pytest.mark.parametrize("method", [None, "rtn", "nf4"])
def test_generation_settings_that_transformers_would_not_save_are_kept(method, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "copy")
    (folder / "generation_config.json").write_text('{"temperature": 0.9, "top_p": 0.6, "eos_token_id": [1, 7]}')
    model = opened(folder).load()
    if method:
        tiny.apply(model, tmp_path, method)
    model.save(tmp_path / "saved")
    for each in (model, opened(tmp_path / "saved").load()):
        settings = each.network.generation_config
        assert (settings.temperature, bool(settings.do_sample), each.end_tokens) == (0.9, False, {1, 7})


def test_shards_are_those_that_the_index_names(tmp_path, monkeypatch):
    shards = [f"model.safetensors-0000{number}-of-00002.safetensors" for number in (1, 2)]
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}))
    files = [SimpleNamespace(rfilename=name, size=5) for name in (*shards, index.name, "model-old.safetensors")]
    monkeypatch.setattr(hub.HfApi, "model_info", lambda *_, **__: SimpleNamespace(siblings=files))
    monkeypatch.setattr(hub, "hf_hub_download", lambda _, file, revision: tmp_path / file)
    assert hub.remote_weights("some/model", COMMIT) == dict.fromkeys([index.name, *shards], 5)
    del files[0]
    with pytest.raises(ConfigError, match=f"lacks {shards[0]}"):
        hub.remote_weights("some/model", COMMIT)
    index.write_text("{")
    with pytest.raises(DataError, match="not an index"):
        hub.local_weights(tmp_path)
    (tmp_path / "model.safetensors").touch()  # which transformers reads in preference to any index
    assert hub.local_weights(tmp_path) == [tmp_path / "model.safetensors"]


def test_a_cached_model_with_no_tokenizer_config_opens_offline(checkpoint, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--some--model"
    ignored = shutil.ignore_patterns("tokenizer_config.json")
    shutil.copytree(checkpoint("gpt2"), repository / "snapshots" / COMMIT, ignore=ignored)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(opened("some/model").load().network(IDS).logits, tiny.network_for("gpt2")(IDS).logits)
