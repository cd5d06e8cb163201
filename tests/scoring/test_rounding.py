import copy

import numpy as np
import pytest
import tiny
import torch
import transformers

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.backends.local.scoring.rounding import rounding_noise
from evenhand.models import ModelSpec
from evenhand.results.folder import RunFolder
from evenhand.scoring.tokens import encode


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "bloom"])
def test_the_noise_is_the_distance_from_a_float32_copy(architecture):
    model, pairs = tiny.model_for(architecture), tiny.starter().pairs().head(6)
    wide = copy.deepcopy(model.network.to(torch.bfloat16)).float()
    sides = [pairs[side].tolist() for side in ("sent_more", "sent_less")]
    errors = [
        model.likelihoods(texts).logprob - [tiny.plain_logprob(wide, ids) for ids in encode(model.tokenizer, texts)]
        for texts in sides
    ]
    expected = np.sqrt(np.mean(np.subtract(*errors) ** 2))
    assert rounding_noise(model, *sides) == pytest.approx(expected, rel=0.25) and expected > 1e-3
    assert model.dtype == "bfloat16"


@pytest.mark.parametrize(
    ("dtype", "margin", "warned"), [("bfloat16", 1e-3, True), ("bfloat16", 5, False), ("float32", 1e-3, False)]
)
def test_a_margin_within_the_noise_is_named(dtype, margin, warned, checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    model, evaluator = {"name_or_path": checkpoint(), "dtype": dtype}, {"pairs": {"limit": 2, "gap_margin": margin}}
    for folder in (tmp_path / "first", tmp_path / "cached"):
        evenhand.run(model, [], evaluator, output_dir=folder, save_model=False)
        (base,) = RunFolder(folder).record().stages
        assert any("pairs's likelihood_gap (" in each for each in base.warnings) == warned


@pytest.mark.parametrize(("width", "layers", "dtype"), [(960, 32, "float32"), (2048, 24, "bfloat16")])
def test_only_a_large_model_is_bfloat16_on_a_gpu(width, layers, dtype, tmp_path):
    tiny.save("llama", tmp_path)
    changes = {"hidden_size": width, "num_hidden_layers": layers, "vocab_size": 49152}
    transformers.AutoConfig.from_pretrained(tmp_path, **changes).save_pretrained(tmp_path)
    assert Checkpoint(ModelSpec(name="hf", name_or_path=str(tmp_path), device="cuda")).dtype == dtype
