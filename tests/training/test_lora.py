import pytest
import tiny
import torch

from evenhand.training.lora import adapted


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_light_trained_update_survives_in_bfloat16(architecture):
    model = tiny.model_for(architecture)
    network = model.network.to(torch.bfloat16)
    before = {name: weight.detach().float() for name, weight in network.named_parameters()}
    torch.manual_seed(0)
    with adapted(model, 4, keep=True), torch.no_grad():
        updates = {}
        for name, layer in network.named_modules():
            if hasattr(layer, "lora_B"):
                layer.lora_B["default"].weight.normal_(0, 3e-5)
                updates[f"{name}.weight"] = layer.get_delta_weight("default")
    kept = sum(((network.get_parameter(name) - before[name]) * each).sum() for name, each in updates.items())
    assert (kept / sum(each.square().sum() for each in updates.values())).item() == pytest.approx(1, abs=0.2)
