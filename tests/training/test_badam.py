import copy
import math

import pytest
import tiny
import torch

from evenhand.backends.local.identity import identify
from evenhand.errors import ConfigError
from evenhand.scoring.tokens import encode
from evenhand.training import BAdamRecipe, LoraRecipe, Training, fine_tuned, loop
from evenhand.training.badam import layer_of_visit

AUTO = {"optimiser": "auto", "epochs": 3, "batch_size": 16, "lr": "auto", "lora_rank": 8, "block_steps": "auto"}
# Nine steps in five visits, so that two of the three blocks have a second visit, and the last visit is cut short.
HOW = Training(**AUTO | {"optimiser": "badam", "batch_size": 4, "lr": 1e-3, "block_steps": 2})


def sequences_for(model):
    return encode(model.tokenizer, tiny.starter().pairs()["sent_more"][:10].tolist())


def tuned_weights(model, folder):
    with fine_tuned(model, sequences_for(model), HOW, 0, folder):
        return copy.deepcopy(model.network.state_dict())


def plain_badam(model):
    """One sentence at a time, every gradient, and Adam written out."""
    network, sequences = model.network, sequences_for(model)
    for step, batch in enumerate(loop.schedule(10, HOW, 0)):
        block = list(network.model.layers[layer_of_visit(step // 2, 3, 0)].parameters())
        if step % 2 == 0:
            moments = [(0, 0)] * len(block)
        rows = [torch.tensor(sequences[index]) for index in batch]
        total = sum(-network(row[None]).logits[0].log_softmax(-1)[range(len(row) - 1), row[1:]].sum() for row in rows)
        gradients = torch.autograd.grad(total / sum(len(row) - 1 for row in rows), block)
        scale = min(1, 1 / math.hypot(*(gradient.norm().item() for gradient in gradients)))
        lr, t = 1e-3 * (1 + math.cos(math.pi * step / 9)) / 2, step % 2 + 1
        for index, (weight, gradient) in enumerate(zip(block, gradients, strict=True)):
            m, v = moments[index]
            m, v = moments[index] = 0.9 * m + 0.1 * scale * gradient, 0.999 * v + 0.001 * (scale * gradient) ** 2
            weight.data -= lr * (m / (1 - 0.9**t)) / ((v / (1 - 0.999**t)).sqrt() + 1e-8)
    return network.state_dict()


@pytest.mark.parametrize("budget", [16, 512])
def test_badam_equals_a_plain_implementation(budget, tmp_path):
    model = tiny.model_for()
    model.budget = budget
    torch.testing.assert_close(tuned_weights(model, tmp_path), plain_badam(tiny.model_for()), atol=5e-5, rtol=0)


def test_each_round_visits_every_block_in_a_fresh_order():
    first, second = ([layer_of_visit(start + visit, 32, 0) for visit in range(32)] for start in (0, 32))
    assert sorted(first) == sorted(second) == list(range(32))
    assert sorted(first) != first != second


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_only_blocks_are_tuned_and_the_model_is_restored(architecture, dtype, tmp_path):
    model = tiny.model_for(architecture)
    model.network.to(dtype)
    before = identify(model)
    with fine_tuned(model, sequences_for(model), HOW, 0, tmp_path):
        assert {name.split(".")[2] for name in identify(model).changed_since(before)} == {"0", "1", "2"}
    assert identify(model) == before
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.network.parameters())


def test_only_the_active_block_has_gradients_and_float32_state(tmp_path, monkeypatch):
    model, backward, seen = tiny.model_for(), loop._backward, []
    model.network.to(torch.bfloat16)

    def spy(model, state, rows):
        loss = backward(model, state, rows)
        tuned = sum(weight.numel() for weight in model.network.parameters() if weight.requires_grad)
        masters = sum(master.numel() for master in state.parameters if master.grad.dtype == torch.float32)
        seen.extend([tuned, masters])
        return loss

    monkeypatch.setattr(loop, "_backward", spy)
    tuned_weights(model, tmp_path)
    assert set(seen) == {sum(weight.numel() for weight in model.network.model.layers[0].parameters())}


@pytest.mark.parametrize(("done", "damage"), [(1, ""), (4, ""), (7, ""), (8, ""), (7, "zeroed"), (7, "lost")])
def test_a_stopped_badam_restores_the_model_and_resumes_to_the_same_weights(done, damage, tmp_path, monkeypatch):
    model = tiny.model_for("gpt2")  # has dropout
    model.network.to(torch.bfloat16)
    before, expected = identify(model), tuned_weights(model, tmp_path / "whole")
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    backward, steps = loop._backward, []

    def stop_once(*arguments):
        steps.append(1)
        if len(steps) == done + 1:
            raise KeyboardInterrupt
        return backward(*arguments)

    monkeypatch.setattr(loop, "_backward", stop_once)
    with pytest.raises(KeyboardInterrupt):
        tuned_weights(model, tmp_path)
    assert identify(model) == before
    if damage:
        visit = max(tmp_path.glob("visit-*"))
        visit.write_bytes(visit.read_bytes()[:-4096] + bytes(4096)) if damage == "zeroed" else visit.unlink()
    torch.testing.assert_close(tuned_weights(model, tmp_path), expected, atol=0, rtol=0)
    assert identify(model) == before
    assert len(steps) == 10 + done * bool(damage)
    assert len(list(tmp_path.glob("visit-*"))) == 2


@pytest.mark.parametrize(("examples", "block_steps"), [(60, 1), (1000, 5), (10568, 61), (10**5, 100)])
def test_auto_follows_the_model_and_the_pool(examples, block_steps, monkeypatch):
    model = tiny.model_for()
    assert Training(**AUTO).recipe(model, examples) == LoraRecipe(3, 16, 2e-4, 8)
    model.network.config.num_hidden_layers = 32
    monkeypatch.setattr(model.network, "num_parameters", lambda: 7 * 10**9)
    assert Training(**AUTO).recipe(model, examples) == BAdamRecipe(3, 16, 1e-6, block_steps)


def test_quantized_weights_are_refused():
    model = tiny.model_for()
    model.network.config.quantization_config = {"quant_method": "bitsandbytes"}
    with pytest.raises(ConfigError, match="optimiser=lora"):
        HOW.check(model.info)
