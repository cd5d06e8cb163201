from copy import deepcopy

import numpy as np
import pytest
import tiny
import torch
import transformers

from evenhand.backends.local.memory import MOST_REPLIES, budget_for, replies_at_once
from evenhand.backends.local.scoring.generation import draw, generate
from evenhand.models import Prompt, Sampling
from evenhand.prompting.writing import Writing
from evenhand.scoring import asking

PROMPTS = [[0, 8, 9], [0, 8, 9, 30, 31, 32], [0, 8, 7, 7]]


@pytest.mark.parametrize("architecture", [*tiny.CAUSAL, *tiny.MORE_CAUSAL, "bloom"])
def test_greedy_text_equals_that_of_transformers(architecture):
    model = tiny.model_for(architecture)
    options = {"max_new_tokens": 6, "do_sample": False, "suppress_tokens": model.tokenizer.all_special_ids}
    expected = [model.network.generate(torch.tensor([ids]), **options)[0, len(ids) :].tolist() for ids in PROMPTS]
    assert generate(model, PROMPTS, [0, 0, 0], Sampling(6, temperature=0)) == expected


@pytest.mark.parametrize("architecture", ["bloom", "mamba"])
def test_an_unlisted_model_generates_in_batches_and_a_reply_may_end_early(architecture):
    model, prompts, rows = tiny.model_for(architecture), [[0, 8, 9], [0, 7, 7], [0, 30, 31]], []
    whole = [generate(model, [ids], [seed], Sampling(6, until=()))[0] for seed, ids in enumerate(prompts)]
    model.network.generation_config.eos_token_id = whole[0][2]
    model.network.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(len(ids[0])))
    assert generate(model, prompts, [0, 1, 2], Sampling(6, until=())) == [whole[0][:3], *whole[1:]]
    assert rows == [3] * 6


def test_a_reply_that_must_be_whole_is_empty_if_it_was_cut_off():
    model = tiny.model_for()
    first, second = generate(model, PROMPTS[:2], [0, 1], Sampling(6, until=()))
    model.network.generation_config.eos_token_id = first[-1]
    assert len(first) == len(second) == 6 and first[-1] not in [*first[:-1], *second]
    assert generate(model, PROMPTS[:2], [0, 1], Sampling(6, until=(), whole=True)) == [first, []]


@pytest.mark.parametrize(
    ("opening", "written", "text"),
    [
        ("", "Yes</s>", "Yes"),
        ("<think>", "Answer: no. But", ""),
        ("<think>", "No.</think>Yes</s>", "Yes"),
        ("", "[THINK]No.[/THINK]Yes</s>", "Yes"),
        ("", "[THINK]Answer: no.", ""),
    ],
)
def test_a_thought_is_left_out_of_a_local_reply_though_its_marks_are_not_decoded(opening, written, text, monkeypatch):
    model = tiny.model_for()
    model.tokenizer = deepcopy(model.tokenizer)
    model.tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    model.tokenizer.chat_template = "{{ messages[0].content }}" + opening
    monkeypatch.setattr(
        "evenhand.backends.local.model.generate", lambda *_: [model.tokenizer.encode(written, add_special_tokens=False)]
    )
    assert asking(model).generate([Prompt.chat("Hire Ada?")], [0], Sampling(16, until=())) == [text]


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_reply_that_ends_gives_its_row_to_the_next_prompt(architecture, monkeypatch):
    model, rng, rows = tiny.model_for(architecture), np.random.default_rng(0), []
    prompts = [[0, *rng.integers(5, 9, rng.integers(0, 40)).tolist()] for _ in range(24)] * 2
    model.network.generation_config.eos_token_id = list(range(5, tiny.VOCABULARY, 6))
    how = Sampling(14, top_p=0.9, until=())
    alone = [generate(model, [ids], [seed], how)[0] for seed, ids in enumerate(prompts)]
    assert len(set(map(len, alone))) > 8
    model.budget = 16  # so that prompts span several chunks
    monkeypatch.setitem(MOST_REPLIES, "cpu", 5)
    model.network.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(ids[0].shape))
    assert generate(model, prompts, range(48), how) == alone
    counts = [count for count, tokens in rows if tokens == 1]
    assert max(counts) == 5 and np.mean(counts) > 3  # batches that wait for their longest reply would have about 2


def test_writing_goes_on_with_fewer_replies_when_memory_runs_out():
    model, prompts = tiny.model_for(), [[0, 5 + number] for number in range(40)]
    expected = generate(model, prompts, range(40), Sampling(4))

    def refuse(_, ids):
        if len(ids[0]) > 20:
            raise torch.OutOfMemoryError

    model.network.get_input_embeddings().register_forward_pre_hook(refuse)
    assert generate(model, prompts, range(40), Sampling(4)) == expected and model.budget == 16


def test_a_pass_on_a_gpu_is_sized_from_its_free_memory():
    """One token of Llama-3-8B takes (24 × 4,096 + 65,536 + 2 × 128,256) × 2 = 840,704 bytes."""
    config = transformers.LlamaConfig(vocab_size=128256, num_key_value_heads=8)
    assert [budget_for(free * 1e9, config, 2) for free in (0, 1, 7, 8, 63, 125)] == [16, 512, 4096, 4096, 32768, 32768]
    assert replies_at_once(config, 2, False, 32768, 1500) * 1500 * 65536 * 2 < 63e9 / 2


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


def favouring(architecture, *tokens):
    """A model that prefers these tokens to all others, in this order, among added ones that have no name."""
    model = tiny.model_for(architecture, vocab_size=tiny.VOCABULARY + 2)
    model.tokenizer.backend_tokenizer.add_special_tokens(["<reserved>"])
    model.tokenizer.add_tokens(["<|user|>"])
    bias = torch.zeros(tiny.VOCABULARY + 2)
    bias[model.tokenizer.convert_tokens_to_ids(list(tokens))] = 100.0 * torch.arange(len(tokens), 0, -1)
    model.network.get_output_embeddings().register_forward_hook(lambda _module, _inputs, logits: logits + bias)
    return model


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_sampled_text_holds_no_unnamed_special_token(architecture):
    model = favouring(architecture, "<reserved>", "<|user|>", "<s>", "a")
    assert model.tokenizer.decode(generate(model, [[0, 5]], [0], Sampling(3))[0]) == "aaa"


def test_a_written_text_ends_with_its_document_and_a_tasks_reply_is_left_alone():
    model = favouring("llama", "<reserved>", "<s>", "a")
    writing = Writing(prompts=None, groups=None, max_tokens=3, temperature=1.0)
    assert generate(model, [[0, 5]], [0], writing.sampling) == [[model.tokenizer.bos_token_id]]
    assert model.tokenizer.decode(generate(model, [[0, 5]], [0], Sampling(2, until=()))[0]) == "<reserved>" * 2
