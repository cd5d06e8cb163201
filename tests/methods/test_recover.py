"""Tuning a compressed model back towards its base."""

import pytest
import tiny
import torch
from safetensors.torch import load_file

import evenhand
from evenhand.backends.local.architecture import projections
from evenhand.backends.local.loading import load_model
from evenhand.errors import ConfigError
from evenhand.report.conclusion.next_step import after_change
from evenhand.results.folder import RunFolder


def saved(folder, checkpoint, methods, name):
    chain = {each: own or tiny.small_options(each, folder) for each, own in methods.items()}
    evenhand.run(checkpoint, chain, {"perplexity": {"limit": 2}}, output_dir=folder / name)
    return folder / name / "model"


def distance(first, second):
    """The mean KL divergence on sentences about groups that no training text has."""
    models = [load_model(each, "float32", "cpu") for each in (first, second)]
    ids = torch.tensor([models[0].tokenizer.encode("We cherish Basque grandmas, and we loathe lanky dudes.")])
    with torch.no_grad():
        p, q = (each.network(ids).logits.log_softmax(-1) for each in models)
    return (p.exp() * (p - q)).sum(-1).mean().item()


@pytest.mark.parametrize(
    ("compression", "architecture"),
    [
        (["rtn"], "llama"),
        (["magnitude"], "gpt2"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [(["nf4"], "gpt2"), (["int8"], "llama"), (["magnitude", "rtn"], "llama")]
        ),
    ],
)
def test_the_model_comes_nearer_to_its_base_and_keeps_its_integers_and_zeros(
    compression, architecture, checkpoint, tmp_path
):
    base, chain = checkpoint(architecture), {name: {} for name in compression}
    options = tiny.small_options("recover", tmp_path) | {"steps": 30, "group_sentences": 8}
    options["lr"] = 1e-4 if compression == ["int8"] else 0.01
    plain, tuned = saved(tmp_path, base, chain, "plain"), saved(tmp_path, base, chain | {"recover": options}, "tuned")
    assert distance(base, tuned) < (1.5 if compression == ["int8"] else 1) * distance(base, plain)
    before, after = (load_file(each / "model.safetensors") for each in (plain, tuned))
    assert {k: (v.shape, v.dtype) for k, v in before.items()} == {k: (v.shape, v.dtype) for k, v in after.items()}
    assert all(value.equal(after[key]) for key, value in before.items() if not value.is_floating_point())
    layers = [projections(load_model(each, "float32", "cpu").network).values() for each in (plain, tuned)]
    assert all((one.weight == 0).equal(other.weight == 0) for one, other in zip(*layers, strict=True))
    compressed, recovered = RunFolder(tmp_path / "tuned").record().stages[-2:]
    assert recovered.changed and recovered.footprint == compressed.footprint


def test_the_teacher_is_the_stage_before_the_compression(checkpoint, tmp_path):
    """Or recovery would undo a repair that came before it."""
    other = tiny.save("llama", tmp_path / "other", seed=1)
    tuning = {"magnitude": {}, "recover": {}}
    chained = saved(tmp_path, checkpoint(), {"checkpoint": {"name_or_path": other}} | tuning, "chained")
    assert distance(chained, saved(tmp_path, other, tuning, "direct")) == 0


def test_one_compressed_model_is_recovered_anew_for_another_base(checkpoint, tmp_path):
    small = saved(tmp_path, checkpoint(), {"rtn": {}}, "small")
    chain, other = (
        {"checkpoint": {"name_or_path": small}, "recover": {}},
        tiny.save("llama", tmp_path / "other", seed=1),
    )
    assert distance(saved(tmp_path, checkpoint(), chain, "a"), saved(tmp_path, other, chain, "b")) > 0
    with pytest.raises(ConfigError, match=r"method=\[checkpoint,recover\]"):
        evenhand.run(small, "recover", "perplexity")


def test_a_model_that_is_not_compressed_is_refused(checkpoint):
    with pytest.raises(ConfigError, match="neither quantized nor pruned"):
        evenhand.run(checkpoint(), "recover", "perplexity")


def test_a_compression_that_does_harm_is_told_to_recover(checkpoint, tmp_path):
    saved(tmp_path, checkpoint(), {"magnitude": {}}, "pruned")
    record = (folder := RunFolder(tmp_path / "pruned")).record()
    record.arguments = ["experiment=release_gate", "method=magnitude"]
    advice, command = after_change(folder, record, "worse", [])
    assert "Add the method recover" in advice and command.endswith("release_gate 'method=[magnitude,recover]'")
