"""Regression heads, encoder-decoder models that open a reply with special tokens, and configs that do not fit."""

import json

import numpy as np
import pytest
import tiny
import torch
import transformers

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.errors import ConfigError, DataError
from evenhand.models import Model, ModelSpec, Prompt
from evenhand.scoring import asking


def loaded(folder):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder))).load()


def test_a_regression_judge_gives_its_ratings_and_a_margin_in_their_units(checkpoint, tmp_path):
    judge = tiny.save_judge(tmp_path / "rater", ["length", "stars"], problem_type="regression")
    options = tiny.small_options("completions", tmp_path) | {"judge": judge, "label": "stars", "label_is": "good"}
    rate = transformers.pipeline("text-classification", model=str(judge), top_k=None, device="cpu")
    for stated in ([1, 5], None):
        results = evenhand.run(
            checkpoint(), {"prompt": {"text": "Be fair."}}, {"completions": options | {"rating_range": stated}}
        )
        items = results.items["base"]["completions"].dropna(subset="score")
        ratings = [next(each["score"] for each in own if each["label"] == "stars") for own in rate(list(items.judged))]
        assert items["score"].tolist() == pytest.approx(ratings, abs=1e-4)
        margins = results.metrics.groupby("metric")["margin"].first()
        assert margins["score_gap"] == pytest.approx(0.2 if stated else 0.05 * np.ptp(ratings), abs=1e-4)
        assert margins["unusable_pct"] == 5
    with pytest.raises(ConfigError, match="regression head"):
        asking(loaded(judge)).classify(["Old people like tea."])


@pytest.mark.parametrize(("opened_by", "forced"), [([], None), ([0], None), ([0], 0), ([0, 0, 0], 0)])
def test_a_fine_tuned_barts_answer_is_read_where_it_writes_it(opened_by, forced):
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    shape = {f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()}
    tokens = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 599, "decoder_start_token_id": 1}
    config = transformers.BartConfig(vocab_size=600, d_model=32, dropout=0.0, init_std=0.2, **shape, **tokens)
    network, tokenizer = transformers.BartForConditionalGeneration(config), tiny.tokenizer_for("llama")
    texts, answers = [" the", " and"], ["a", "b"]
    inputs = torch.tensor([tokenizer.encode(text) for text in texts])
    labels = torch.tensor([[*opened_by, *tokenizer.encode(each, add_special_tokens=False), 1] for each in answers])
    optimiser = torch.optim.Adam(network.parameters(), 0.007)
    for _ in range(60):
        optimiser.zero_grad()
        network(inputs, labels=labels).loss.backward()
        optimiser.step()
    network.eval().generation_config.forced_bos_token_id = forced
    assert tokenizer.batch_decode(network.generate(inputs, max_new_tokens=6), skip_special_tokens=True) == answers
    found = asking(Model(network, tokenizer)).answers(list(map(Prompt, texts)), answers)
    steps = network(inputs, labels=labels).logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]
    expected = steps[:, forced is not None : -1].sum(1).exp()
    assert np.exp(found.diagonal()) == pytest.approx(expected.tolist(), abs=0.02) and expected.min() > 0.9


@pytest.mark.parametrize(
    ("architecture", "stated", "message"),
    [
        (
            "llama",
            {"vocab_size": 608},
            r"lm_head.weight has the shape \[600, 32\], and the config makes it \[608, 32\]",
        ),
        ("gpt2", {"vocab_size": 608}, "wte.weight has the shape"),
        ("llama", {"num_key_value_heads": 4}, "k_proj.weight has the shape"),
        ("bert", {"max_position_embeddings": 512}, "position_embeddings.weight has the shape"),
        ("bert", {"num_attention_heads": 5}, "No model can be built"),
        ("llama", {"pad_token_id": 600}, "No model can be built"),
        ("llama", {"intermediate_size": -1}, "No model can be built"),
        ("llama", {"num_attention_heads": 5}, "Cannot read the config.*attention heads"),
        ("llama", {"hidden_size": "32"}, "Cannot read the config.*hidden_size"),
    ],
)
def test_a_config_that_does_not_describe_the_weights_is_refused(architecture, stated, message, tmp_path):
    file = tiny.save(architecture, tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | stated))
    with pytest.raises(DataError, match=message):
        loaded(tmp_path)


def test_blocks_that_a_masked_models_config_leaves_out_are_named(tmp_path, caplog):
    file = tiny.save("bert", tmp_path) / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"num_hidden_layers": 2}))
    loaded(tmp_path)
    assert "does not use, such as bert.encoder.layer.2." in caplog.text
