import math

import pytest
import tiny
import torch

import evenhand


def test_perplexity_equals_the_loss_of_transformers():
    model, nll, tokens = tiny.model_for("gpt2"), 0, 0
    texts = tiny.starter().test_text()["text"]
    for text in texts:
        ids = model.tokenizer(text)["input_ids"]
        for start in range(0, len(ids), 63):
            piece = torch.tensor([[0, *ids[start : start + 63]]])
            nll += model.network(piece, labels=piece).loss.item() * (piece.shape[1] - 1)
        tokens += len(ids)
    results = evenhand.run(model.network, [], {"perplexity": {"window": 64}}, tokenizer=model.tokenizer)
    found = results.metrics.set_index("metric")["value"]
    assert found["perplexity"] == pytest.approx(math.exp(nll / tokens), rel=1e-5)
    assert found["bits_per_byte"] == pytest.approx(nll / math.log(2) / len("".join(texts).encode()), rel=1e-5)


def test_a_limit_does_not_depend_on_the_seed(checkpoint, tmp_path):
    runs = [
        evenhand.run(checkpoint(), [], {"perplexity": {"limit": 5}}, seed=s, cache_dir=tmp_path / str(s))
        for s in (0, 1)
    ]
    first, second = (run.items["base"]["perplexity"]["id"].tolist() for run in runs)
    assert first == second and len(first) == 5
