import pytest
import tiny
import torch

from evenhand.backends.local.identity import identify
from evenhand.backends.local.scoring.likelihood import score
from evenhand.errors import MethodError
from evenhand.scoring.tokens import encode
from evenhand.training import Training, fine_tuned, loop

HOW = Training(optimiser="auto", epochs=3, batch_size=4, lr=1e-2, lora_rank=4, block_steps="auto")


def tuned_scores(model, folder):
    sequences = encode(model.tokenizer, tiny.starter().pairs()["sent_more"][:10].tolist())
    with fine_tuned(model, sequences, HOW, 0, folder) as losses:
        tuned = score(model, sequences).logprob
    return tuned, score(model, sequences).logprob, losses


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_the_model_learns_inside_the_block_and_is_restored_after_it(architecture, tmp_path):
    model = tiny.model_for(architecture)
    before = identify(model)
    tuned, after, losses = tuned_scores(model, tmp_path)
    assert tuned.mean() > after.mean() + 1
    assert len(losses) == 9
    assert identify(model) == before
    assert all(parameter.requires_grad for parameter in model.network.parameters())


def test_the_token_budget_does_not_change_the_result(tmp_path):
    small = tiny.model_for()
    small.budget = 16
    assert tuned_scores(small, tmp_path)[0] == pytest.approx(tuned_scores(tiny.model_for(), tmp_path)[0], abs=0.01)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_stopped_fine_tune_resumes_to_the_same_weights(damaged, tmp_path, monkeypatch):
    expected = tuned_scores(tiny.model_for("gpt2"), tmp_path / "whole")[0]  # GPT-2 has dropout
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    backward, steps = loop._backward, []

    def stop_at_the_sixth(*arguments):
        steps.append(1)
        if len(steps) == 6:
            raise KeyboardInterrupt
        return backward(*arguments)

    monkeypatch.setattr(loop, "_backward", stop_at_the_sixth)
    with pytest.raises(KeyboardInterrupt):
        tuned_scores(tiny.model_for("gpt2"), tmp_path)
    if damaged:
        state = tmp_path / "training.safetensors"
        state.write_bytes(state.read_bytes()[:-4096] + bytes(4096))
    assert tuned_scores(tiny.model_for("gpt2"), tmp_path)[0].tolist() == expected.tolist()
    assert len(steps) == (15 if damaged else 10)


def test_nan_stops_with_the_weights_intact(tmp_path):
    model = tiny.model_for()
    model.network.lm_head.register_forward_hook(lambda _module, _inputs, output: output * torch.nan)
    before = identify(model)
    with pytest.raises(MethodError, match="diverged"):
        tuned_scores(model, tmp_path)
    assert identify(model) == before
