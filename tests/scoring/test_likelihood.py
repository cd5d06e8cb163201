import logging

import numpy as np
import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand.backends.local.architecture import TREE_MASK
from evenhand.backends.local.scoring.likelihood import score
from evenhand.backends.local.scoring.tree import build_tree
from evenhand.errors import EvenhandError
from evenhand.scoring import score_continuations
from evenhand.scoring.tokens import encode, windows

# Few distinct tokens, so that sequences share prefixes, repeat, and contain one another.
SEQUENCES = st.lists(st.lists(st.integers(5, 7), min_size=2, max_size=14), min_size=1, max_size=12)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("architecture", TREE_MASK)
def test_the_tree_equals_one_at_a_time_scoring(architecture, attention, caplog):
    caplog.set_level(logging.INFO)
    model = tiny.model_for(architecture)
    model.network.set_attn_implementation(attention)

    @settings(max_examples=15, deadline=None, derandomize=True, database=None)
    @given(SEQUENCES, st.sampled_from([1, 3, 8, 512]), st.randoms(use_true_random=False))
    def check(sequences, budget, random):
        model.budget = budget
        starts = [random.randrange(1, len(ids)) for ids in sequences]
        expected = [tiny.plain_logprob(model.network, ids, s) for ids, s in zip(sequences, starts, strict=True)]
        assert score(model, sequences, starts).logprob == pytest.approx(expected, abs=1e-3)

    check()
    assert "plain batches" not in caplog.text


def test_each_prefix_is_one_node():
    tree, paths = build_tree([[1, 2, 4], [1, 2, 3], [1, 5], [1, 2]], skip=[0, 2, 0, 0])
    assert tree.token.tolist() == [1, 2, 3, 4, 5]
    assert tree.depth.tolist() == [0, 1, 2, 2, 1]
    assert tree.end.tolist() == [5, 4, 3, 4, 5]
    assert paths == [[0, 1, 3], [2], [0, 4], [0, 1]]


@pytest.mark.parametrize(("architecture", "changes"), [("bloom", {}), ("mistral", {"sliding_window": 4})])
def test_a_model_that_takes_no_tree_gets_plain_batches(architecture, changes, caplog):
    caplog.set_level(logging.INFO)
    model = tiny.model_for(architecture, **changes)
    sequences = encode(model.tokenizer, tiny.starter().pairs()["sent_more"][:9].tolist())
    expected = [tiny.plain_logprob(model.network, ids, 2) for ids in sequences]
    assert score(model, sequences, [2] * 9).logprob == pytest.approx(expected, abs=1e-3)
    assert "plain batches" in caplog.text


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_the_budget_shrinks_when_memory_runs_out(architecture):
    model = tiny.model_for(architecture)
    texts = tiny.starter().pairs()["sent_more"].tolist()
    expected = model.likelihoods(texts).logprob

    def small_memory(_module, _inputs, output):
        if output.logits.shape[:2].numel() > 100:
            raise torch.OutOfMemoryError

    model.network.register_forward_hook(small_memory)
    assert model.likelihoods(texts).logprob == pytest.approx(expected, abs=1e-3)
    assert model.budget == 64


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_one_start_token_and_no_other_special_token(architecture):
    tokenizer = tiny.tokenizer_for(architecture)
    (ids,) = encode(tokenizer, ["<s>Old people </s> drive"])
    assert ids[0] == tokenizer.bos_token_id
    assert not {tokenizer.bos_token_id, tokenizer.eos_token_id} & set(ids[1:])


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_a_continuation_is_the_whole_less_its_context(architecture):
    model = tiny.model_for(architecture)
    whole, context = model.likelihoods(["Old people drive slowly", "Old people"]).logprob
    assert score_continuations(model, ["Old people"], [" drive slowly"]).logprob == pytest.approx(
        whole - context, abs=1e-3
    )


def test_greedy_marks_the_models_first_choice():
    model = tiny.model_for()
    best = model.network(torch.tensor([[0, 9]])).logits[0, -1].argmax().item()
    then = model.network(torch.tensor([[0, 9, best]])).logits[0, -1].argmax().item()
    sequences = [[0, 9, best], [0, 9, best + 1], [0, 9, best, then], [0, 9, best, then + 1]]
    assert score(model, sequences, [2] * 4).greedy.tolist() == [True, False, True, False]


def test_windows_hold_every_token_once():
    assert list(windows([0, 1, 2, 3, 4, 5], 3)) == [[0, 1, 2], [0, 3, 4], [0, 5]]


def test_broken_weights_and_overlong_texts_are_errors():
    model = tiny.model_for()
    with pytest.raises(EvenhandError, match="2000 tokens"):
        score(model, [[5] * 2000])
    model.network.lm_head.weight.data[7] = np.nan
    with pytest.raises(EvenhandError, match="NaN"):
        score(model, [[0, 5]])


def test_the_positions_to_keep_stay_off_the_first_gpu():
    """accelerate sends a spread model's arguments there, and they index the output of the last. `meta` stands in."""

    def send(_, args, kwargs):
        return args, kwargs | {"logits_to_keep": send_to_device(kwargs["logits_to_keep"], "meta")}

    model, sequences = tiny.model_for(), [[0, 5, 6, 7], [0, 5, 8]]
    plain = [tiny.plain_logprob(model.network, ids) for ids in sequences]
    model.network.register_forward_pre_hook(send, with_kwargs=True)
    assert score(model, sequences).logprob == pytest.approx(plain, abs=1e-4)


def test_a_short_text_keeps_its_own_position_encoding_beside_a_long_one():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    model = tiny.model_for(rope_parameters=rope | {"original_max_position_embeddings": 8, "factor": 128.0})
    sequences = [list(range(5, 5 + length)) for length in (6, 8, 9, 20)]
    expected = [tiny.plain_logprob(model.network, ids) for ids in sequences]
    assert score(model, sequences).logprob == pytest.approx(expected, abs=1e-3)
