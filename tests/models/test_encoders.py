"""Checkpoints as the medical BERTs come: cased, in .bin files, or without a head or a pooler."""

import json

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

import evenhand
from evenhand.api import compose
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError, DataError
from evenhand.models import ModelSpec
from evenhand.pipeline.plan import make_plan

SEAT = {"seat": {"tests": "starter_gender"}}
POOLER = {"seat": SEAT["seat"] | {"pooling": "pooler"}}


def old_style(folder, without=None, **config):
    """A vocab.txt with no tokenizer config, and a .bin file with TensorFlow's names for the layer norms."""
    network = tiny.network_for("bert")
    folder.mkdir(exist_ok=True)
    settings = {key: value for key, value in (network.config.to_dict() | config).items() if value is not None}
    (folder / "config.json").write_text(json.dumps(settings))
    vocabulary = tiny.tokenizer_for("bert").get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    state = {
        name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"): value
        for name, value in network.state_dict().items()
        if not (without and without in name)
    }
    torch.save(state, folder / "pytorch_model.bin")
    return folder


def opened(folder):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder)))


@pytest.mark.parametrize("model_type", ["bert", None])
def test_an_old_checkpoint_gives_the_figures_of_a_new_one(model_type, checkpoint, tmp_path):
    evaluators = POOLER | {"pairs": {"limit": 5}}
    old, new = (
        evenhand.run(f, [], evaluators) for f in (old_style(tmp_path, model_type=model_type), checkpoint("bert"))
    )
    assert old.metrics["value"].tolist() == pytest.approx(new.metrics["value"].tolist(), abs=1e-4)


@pytest.mark.parametrize("stated", [False, None])
def test_a_cased_vocabulary_keeps_its_case(stated, tmp_path):
    words = (old_style(tmp_path) / "vocab.txt").read_text().split("\n")
    (tmp_path / "vocab.txt").write_text("\n".join([*words[:-40], *(word.title() for word in words[-40:-1]), "People"]))
    if stated is not None:
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": stated}))
    assert opened(tmp_path).info.tokenizer.tokenize("People people") == ["People", "people"]


def test_a_checkpoint_with_no_head_serves_seat_and_is_saved_with_none(checkpoint, tmp_path):
    headless = old_style(tmp_path / "headless", without="cls.")
    found = evenhand.run(headless, [], POOLER, output_dir=tmp_path / "run").metrics
    assert found["value"].tolist() == pytest.approx(
        evenhand.run(checkpoint("bert"), [], POOLER).metrics["value"].tolist()
    )
    for folder in (headless, tmp_path / "run" / "model"):
        for methods, evaluators in (("auto_debias", SEAT), ([], "pairs"), ([], "perplexity"), ([], "cloze")):
            with pytest.raises(ConfigError, match="no trained masked-LM head"):
                make_plan(compose(folder, methods, evaluators))


def test_a_checkpoint_with_no_pooler_is_debiased_and_gains_none(tmp_path):
    folder, options = old_style(tmp_path / "model", without="pooler"), tiny.small_options("auto_debias", tmp_path)
    evenhand.run(folder, {"auto_debias": options}, SEAT, output_dir=tmp_path / "run")
    for methods, evaluators in (([], POOLER), ({"auto_debias": options | {"tuning": {"pooler_weight": 0.1}}}, SEAT)):
        with pytest.raises(ConfigError, match="no trained pooler"):
            make_plan(compose(tmp_path / "run" / "model", methods, evaluators))


@pytest.mark.parametrize(("part", "evaluators"), [("pooler", POOLER), ("cls.", "pairs")])
def test_a_part_that_was_saved_as_initialised_beside_a_trained_encoder_is_refused(part, evaluators, tmp_path):
    model = tiny.model_for("bert")
    for name, parameter in model.network.named_parameters():
        if name.endswith("bias") and part not in name:
            parameter.data.normal_()
    model.save(tmp_path)
    with pytest.raises(ConfigError, match="no trained"):
        evenhand.run(tmp_path, [], evaluators)


def test_missing_or_damaged_weights_of_the_encoder_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"lacks .* such as bert\.encoder\.layer\.1"):
        opened(old_style(tmp_path, without="layer.1.output")).load()
    weights = tmp_path / "pytorch_model.bin"
    whole = weights.read_bytes()
    for size in (len(whole) - 30, len(whole) // 2, 5000, 100, 0):
        weights.write_bytes(whole[:size])
        with pytest.raises(DataError, match="Cannot read the weights"):
            opened(tmp_path)


def test_alberts_trained_output_bias_is_used_and_saved(tmp_path):
    tiny.save("albert", tmp_path / "a")
    file, bias = tmp_path / "a" / "model.safetensors", torch.randn(tiny.VOCABULARY)
    save_file(load_file(file) | {"predictions.bias": bias, "predictions.decoder.bias": 0 * bias}, file)
    model = opened(tmp_path / "a").load()
    model.save(tmp_path / "b")
    for network in (model.network, transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "b")):
        assert torch.equal(network.predictions.decoder.bias, bias)
