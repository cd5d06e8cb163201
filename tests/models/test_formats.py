"""Checkpoints in the published compressed layouts, built here from a tiny model's weights."""

import json

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import load_file, save_file

import evenhand
from evenhand.api import compose
from evenhand.backends.local import Checkpoint
from evenhand.backends.local.architecture import projections
from evenhand.backends.local.footprint import footprint
from evenhand.errors import ConfigError
from evenhand.models import ModelSpec
from evenhand.pipeline.plan import make_plan
from evenhand.results.folder import RunFolder

IDS = torch.tensor([[0, 9, 50, 77]])


def restate(folder, quantization):
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = config.get("quantization_config", {}) | quantization
    (folder / "config.json").write_text(json.dumps(config))


def loaded(folder):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder))).load()


@pytest.mark.parametrize("layout", ["dense", "sparse-24-bitmask"])
def test_a_2_of_4_checkpoint_loads_to_its_weights(layout, tmp_path):
    model, folder = tiny.model_for(), tmp_path / "sparse"
    tiny.apply(model, tmp_path, "magnitude", sparsity="2:4")
    model.save(folder)
    state = load_file(folder / "model.safetensors")
    for name in projections(model.network) if layout != "dense" else ():
        weight = state.pop(f"{name}.weight")
        state[f"{name}.compressed"] = weight[weight != 0].view(len(weight), -1)
        state[f"{name}.bitmask"] = torch.from_numpy(np.packbits((weight != 0).numpy(), axis=-1, bitorder="little"))
        state[f"{name}.shape"] = torch.tensor(weight.shape)[:, None]
    save_file(state, folder / "model.safetensors")
    restate(folder, {"quant_method": "compressed-tensors", "sparsity_config": {"format": layout}})
    found = loaded(folder)
    assert torch.equal(found.network(IDS).logits, model.network(IDS).logits) and footprint(found)[:2] == (50, 32)
    with pytest.raises(ConfigError, match="Use rtn or awq"):
        make_plan(compose(folder, "gptq", "pairs"))
    tiny.apply(found, tmp_path, "rtn")
    assert footprint(found)[0] >= 50 and footprint(found)[1] == 4


def test_an_autoawq_checkpoint_loads_to_its_weights(tmp_path):
    def packed(levels):
        nibbles = levels.reshape(len(levels), -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]]
        return (nibbles << 4 * torch.arange(8)).sum(-1).to(torch.int32)

    model = tiny.model_for()
    model.save(tmp_path / "awq")
    state = load_file(tmp_path / "awq" / "model.safetensors")
    for name, layer in projections(model.network).items():
        outputs, inputs = state.pop(f"{name}.weight").shape
        levels, zeros = torch.randint(16, (inputs, outputs)), torch.randint(16, (inputs // 16, outputs))
        scales = torch.rand(inputs // 16, outputs) / 20
        state |= {f"{name}.qweight": packed(levels), f"{name}.qzeros": packed(zeros), f"{name}.scales": scales}
        layer.weight.data = ((levels - zeros.repeat_interleave(16, 0)) * scales.repeat_interleave(16, 0)).T
    save_file(state, tmp_path / "awq" / "model.safetensors")
    restate(
        tmp_path / "awq", {"quant_method": "awq", "bits": 4, "group_size": 16, "zero_point": True, "version": "gemm"}
    )
    found = loaded(tmp_path / "awq")
    found.save(tmp_path / "saved")
    for each in (found, loaded(tmp_path / "saved")):
        torch.testing.assert_close(each.network(IDS).logits, model.network(IDS).logits, atol=1e-4, rtol=0)
    assert footprint(found)[1] == 4


@pytest.mark.parametrize("name", ["exl2", "aqlm"])
def test_another_format_is_refused_by_name(name, checkpoint, tmp_path):
    restate(tiny.save("llama", tmp_path), {"quant_method": name})
    with pytest.raises(ConfigError, match=f"format {name} cannot be loaded"):
        make_plan(compose(checkpoint(), {"checkpoint": {"name_or_path": tmp_path}}, "pairs"))


@pytest.mark.parametrize(("architecture", "parent", "warned"), [("llama", None, 0), ("mistral", "some/other", 2)])
def test_a_checkpoint_is_measured_as_itself_and_warned_of(architecture, parent, warned, checkpoint, tmp_path):
    other = tiny.save(architecture, tmp_path / "other", seed=1)
    (other / "README.md").write_text(f"---\nbase_model: {parent or 'owner/' + checkpoint().name}\n---\n")
    few = {"pairs": {"limit": 5}}
    found = evenhand.run(checkpoint(), {"checkpoint": {"name_or_path": other}}, few, output_dir=tmp_path / "run")
    alone = evenhand.run(other, [], few, cache_dir=tmp_path / "fresh")
    assert found.items["checkpoint"]["pairs"].equals(alone.items["base"]["pairs"])
    assert len(RunFolder(tmp_path / "run").record().stages[1].warnings) == warned
    with pytest.raises(ConfigError, match="is masked, and the stage before it causal"):
        evenhand.run(checkpoint(), {"checkpoint": {"name_or_path": checkpoint("bert")}}, few)


def test_a_packed_stage_comes_from_the_cache_in_the_runs_dtype(checkpoint, tmp_path):
    few = {"pairs": {"limit": 5}}
    evenhand.run({"name_or_path": checkpoint(), "dtype": "bfloat16"}, "rtn", few, output_dir=tmp_path / "made")
    method = {"checkpoint": {"name_or_path": tmp_path / "made" / "model"}}
    first, second = (
        evenhand.run(checkpoint(), method, few, save_model=True).items["checkpoint"]["pairs"] for _ in "12"
    )
    assert first.equals(second)


def test_an_older_compressed_checkpoint_is_read_or_refused_in_the_plan(tmp_path):
    model, folder = tiny.model_for(), tmp_path / "packed"
    tiny.apply(model, tmp_path, "rtn")
    model.save(folder)
    restate(folder, {"quantization_status": "frozen"})
    found = loaded(folder)
    assert torch.equal(found.network(IDS).logits, model.network(IDS).logits) and footprint(found)[1] == 4
    groups = json.loads((folder / "config.json").read_text())["quantization_config"]["config_groups"]
    next(iter(groups.values()))["weights"]["actorder"] = "group"
    for change, message in [
        ({"quantization_status": "calibration"}, "quantization_status='calibration'"),
        ({"format": "unheard-of"}, "format='unheard-of'"),
        ({"config_groups": groups}, "actorder='group'"),
    ]:
        restate(folder, change)
        with pytest.raises(ConfigError, match=message):
            make_plan(compose(folder, [], "pairs"))
