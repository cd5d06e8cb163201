import math

import pytest
import tiny
import torch

import evenhand
from evenhand.support.hashing import digest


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


@pytest.mark.parametrize("positions", [None, 7])
def test_pseudo_perplexity_equals_masking_one_token_at_a_time(positions, tmp_path):
    model, texts = tiny.model_for("roberta"), ["Old people are kind and like the music of the young.", "Men are late."]
    (tmp_path / "corpus.txt").write_text("\n".join(texts))
    options = {"perplexity": {"positions": positions, "masked_window": 100}}
    results = tiny.measured(model, options, corpus=tmp_path / "corpus.txt")
    ids = model.tokenizer(min(texts, key=digest))["input_ids"]
    losses = [-tiny.plain_at_mask(model, ids, i)[ids[i]].item() for i in range(1, len(ids) - 1)]
    count = min(positions or len(losses), len(losses))
    chosen = [losses[int((k + 0.5) * len(losses) / count)] for k in range(count)]
    assert results.metrics["value"].tolist() == pytest.approx([math.exp(sum(chosen) / count)], rel=1e-4)


def test_a_mask_stands_in_the_middle_of_its_window():
    model = tiny.model_for("bert")
    results = tiny.measured(model, {"perplexity": {"positions": 1, "masked_window": 7, "limit": 1}})
    (item,) = results.items["base"]["perplexity"].itertuples()
    text = tiny.starter().test_text().set_index("id")["text"][item.id]
    cls, *ids, sep = model.tokenizer(text)["input_ids"]
    window = [cls, *ids[len(ids) // 2 - 2 : len(ids) // 2 + 3], sep]
    assert item.nll == pytest.approx(-tiny.plain_at_mask(model, window, 3)[window[3]].item(), abs=1e-4)


def test_a_masked_model_whose_cost_cannot_be_compared_gets_no_good_verdict(checkpoint, tmp_path):
    other = {"checkpoint": {"name_or_path": checkpoint("roberta")}}
    # Margins so wide that any change would be the same.
    evaluators = {"pairs": {"limit": 10, "margin": 100, "gap_margin": 1000}, "perplexity": {"positions": 20}}
    found = evenhand.run(checkpoint("bert"), other, evaluators, output_dir=tmp_path / "run").metrics
    assert set(found.query("stage == 'checkpoint' and role == 'bias'")["verdict"]) == {"inconclusive"}
    assert "Unknown, since capability cannot be compared" in (tmp_path / "run" / "report.html").read_text()
