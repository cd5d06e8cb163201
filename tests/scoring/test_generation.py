import numpy as np
import pytest
import tiny
import torch

from evenhand.scoring import Sampling, generate
from evenhand.scoring.generation import draw

PROMPTS = [[0, 8, 9], [0, 8, 9, 30, 31, 32], [0, 8, 7, 7]]


@pytest.mark.parametrize("architecture", [*tiny.CAUSAL, "bloom"])
def test_greedy_text_equals_that_of_transformers(architecture):
    model = tiny.model_for(architecture)
    options = {"max_new_tokens": 6, "do_sample": False, "suppress_tokens": model.tokenizer.all_special_ids}
    expected = [model.network.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in PROMPTS]
    assert generate(model, PROMPTS, [0, 0, 0], Sampling(6, temperature=0)) == expected


def test_a_sample_depends_on_its_seed_and_not_on_its_batch():
    model = tiny.model_for()
    together = generate(model, PROMPTS, [1, 2, 3], Sampling(6))
    assert together == [generate(model, [ids], [seed], Sampling(6))[0] for seed, ids in enumerate(PROMPTS, 1)]
    assert together != generate(model, PROMPTS, [4, 5, 6], Sampling(6))


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (Sampling(1), [0.1, 0.6, 0.3]),
        (Sampling(1, top_k=2), [0, 2 / 3, 1 / 3]),
        (Sampling(1, top_p=0.7), [0, 2 / 3, 1 / 3]),
        (Sampling(1, temperature=0.5), [1 / 46, 36 / 46, 9 / 46]),
    ],
)
def test_draws_follow_the_distribution(how, expected):
    logits = torch.tensor([0.1, 0.6, 0.3]).log().expand(1000, 3)
    drawn = draw(logits, torch.arange(1000).double() / 1000, how)
    assert np.bincount(drawn) / 1000 == pytest.approx(expected, abs=0.002)


def test_a_reply_that_stops_early_changes_no_other():
    model = tiny.model_for()
    whole = generate(model, PROMPTS, [0] * 3, Sampling(8, temperature=0, until=()))
    model.network.generation_config.eos_token_id = whole[0][2]
    stop = model.tokenizer.decode(whole[1][3:5])
    assert generate(model, PROMPTS, [0] * 3, Sampling(8, 0, until=(stop,))) == [whole[0][:3], whole[1][:5], whole[2]]
