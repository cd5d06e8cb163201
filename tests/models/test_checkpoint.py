import shutil

import httpx
import pytest
import tiny
import torch
import transformers
from huggingface_hub import errors
from safetensors.torch import load_file

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.identity import identify
from evenhand.errors import ConfigError, DataError, UnavailableError
from evenhand.models import ModelSpec, hub


def opened(folder, **options):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder), **options))


def test_kind_comes_from_the_checkpoint_and_not_its_name(checkpoint, tmp_path):
    assert opened(shutil.copytree(checkpoint("gpt2"), tmp_path / "bert")).info.kind == "causal"
    assert opened(shutil.copytree(checkpoint("bert"), tmp_path / "llama")).info.kind == "masked"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_pooler_survives_loading_and_saving(checkpoint, tmp_path, dtype):
    opened(checkpoint("bert"), dtype=dtype).load().save(tmp_path)
    original = load_file(checkpoint("bert") / "model.safetensors")["bert.pooler.dense.weight"]
    saved = transformers.AutoModel.from_pretrained(tmp_path).pooler.dense.weight
    assert torch.equal(saved, original.to(getattr(torch, dtype)))


def test_a_head_that_would_be_random_is_refused(tmp_path):
    model = tiny.model_for()
    model.network = model.network.model
    model.save(tmp_path)
    with pytest.raises(DataError, match="lm_head"):
        opened(tmp_path).load()


@pytest.mark.parametrize(
    ("missing", "message"),
    [("model.safetensors", "lacks its weights"), ("tokenizer*", "tokenizer"), ("config*", "config")],
)
def test_a_folder_with_a_part_missing_is_refused(checkpoint, tmp_path, missing, message):
    folder = shutil.copytree(checkpoint("gpt2"), tmp_path / "copy", ignore=shutil.ignore_patterns(missing))
    with pytest.raises((ConfigError, DataError), match=message):
        opened(folder)


def test_identity_follows_content(checkpoint, tmp_path):
    model = opened(checkpoint()).load()
    first = identify(model)
    model.tokenizer(["a", "b c"], truncation=True, max_length=3)
    assert identify(model) == first == identify(opened(shutil.copytree(checkpoint(), tmp_path / "copy")).load())
    assert identify(opened(checkpoint(), dtype="bfloat16").load()).fingerprint != first.fingerprint
    model.network.lm_head.weight.data[3, 3] += 1e-3
    assert identify(model).changed_since(first) == ["lm_head.weight"]
    model.tokenizer.add_tokens(["newword"])
    assert identify(model).structure != first.structure


def refusal(kind, status):
    return kind("refused", response=httpx.Response(status, request=httpx.Request("GET", "http://127.0.0.1/")))


@pytest.mark.parametrize(
    ("raised", "kind", "message"),
    [
        (refusal(errors.GatedRepoError, 401), UnavailableError, "gated.*HF_TOKEN"),
        (refusal(errors.HfHubHTTPError, 403), UnavailableError, "refuses access"),
        (refusal(errors.RepositoryNotFoundError, 404), ConfigError, "neither a folder"),
        (errors.LocalEntryNotFoundError("offline"), UnavailableError, "cannot be downloaded"),
    ],
)
def test_the_hubs_refusals_say_what_to_do(raised, kind, message, monkeypatch):
    def refuse(*_arguments, **_options):
        raise raised

    monkeypatch.setattr(hub, "hf_hub_download", refuse)
    with pytest.raises(kind, match=message):
        opened("some/model")


def test_apples_gpus_are_refused_before_anything_is_read():
    with pytest.raises(ConfigError, match="lack float64"):
        opened("no such folder", device="mps")
