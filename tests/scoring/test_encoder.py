import math

import numpy as np
import pytest
import tiny
import torch

from evenhand.backends.local.architecture import ENCODERS
from evenhand.backends.local.scoring.encoder import logits_at, pooled, states_at
from evenhand.methods.auto_debias.divergence import divergence
from evenhand.scoring.masked import encode_masked, pseudo_logprobs, word_tokens

each_model = pytest.mark.parametrize("architecture", [*tiny.MASKED, *tiny.MORE_MASKED, tiny.UNKNOWN_MASKED])


def random_texts(seed, count=30):
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(5, tiny.VOCABULARY, rng.integers(1, 20)).tolist() for _ in range(count)]
    return sequences, [int(rng.integers(len(ids))) for ids in sequences]


def test_every_known_encoder_is_tested():
    assert set(ENCODERS) == {*tiny.MASKED, *tiny.MORE_MASKED}


@each_model
@pytest.mark.parametrize("words", [None, [7, 400, 12]])
def test_logits_and_gradients_equal_those_of_one_plain_pass_each(architecture, words):
    network, (sequences, positions) = tiny.network_for(architecture), random_texts(0)
    network.get_output_embeddings().bias.data.normal_()

    def with_gradient(logits):
        return logits, torch.autograd.grad(logits.square().mean(), network.get_input_embeddings().weight)[0]

    plain = torch.stack(
        [network(torch.tensor([ids])).logits[0, i] for ids, i in zip(sequences, positions, strict=True)]
    )
    expected = with_gradient(plain[:, words] if words else plain)
    torch.testing.assert_close(
        with_gradient(logits_at(network, sequences, positions, words)), expected, atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("architecture", ["bert", "albert"])
def test_the_pooler_and_token_types_are_those_of_the_plain_model(architecture):
    network, (sequences, _) = tiny.network_for(architecture), random_texts(1)
    types = [[int(i > 3) for i in range(len(ids))] for ids in sequences]
    plain = [
        network.base_model(torch.tensor([ids]), token_type_ids=torch.tensor([kinds])).pooler_output
        for ids, kinds in zip(sequences, types, strict=True)
    ]
    found = pooled(network, states_at(network, sequences, [0] * len(sequences), types))
    torch.testing.assert_close(found, torch.cat(plain), atol=1e-4, rtol=0)


@each_model
def test_pseudo_likelihood_does_not_depend_on_the_batch(architecture):
    model, (sequences, _) = tiny.model_for(architecture), random_texts(2, 5)
    positions = [range(0, len(ids), 2) for ids in sequences]
    plain = [
        sum(tiny.plain_at_mask(model, ids, i)[ids[i]].item() for i in each)
        for ids, each in zip(sequences, positions, strict=True)
    ]
    for model.budget in (16, 512):
        assert pseudo_logprobs(model, sequences, positions) == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("architecture", tiny.MASKED)
def test_a_word_is_the_token_that_it_has_inside_a_sentence(architecture):
    tokenizer = tiny.tokenizer_for(architecture)
    assert word_tokens(tokenizer, ["are", "xqzxqz", "are the"]) == [tokenizer.encode("men are")[-2], None, None]


@pytest.mark.parametrize("architecture", tiny.MASKED)
def test_text_that_spells_the_mask_is_text(architecture):
    tokenizer = tiny.tokenizer_for(architecture)
    assert tokenizer.mask_token_id not in encode_masked(tokenizer, ["a [MASK] b"])[0]


def test_divergences_by_hand():
    pair = torch.tensor([[0.9, 0.1], [0.1, 0.9]]).log()
    assert divergence(pair).item() == pytest.approx(0.3681, abs=1e-4)
    assert divergence(pair, "reversed").item() == pytest.approx(0.5108, abs=1e-4)
    assert divergence((torch.eye(3) + 1e-12).log()).item() == pytest.approx(math.log(3))
