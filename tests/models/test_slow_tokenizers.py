"""Tokenizers that transformers has only in Python."""

import string

import pytest
import tiny
import torch
import transformers

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.backends.local.identity import identify
from evenhand.backends.local.slow_tokenizers import align, completed
from evenhand.models import Model, ModelSpec, Prompt
from evenhand.scoring import asking
from evenhand.scoring.tokens import with_offsets


def bertweet(folder, merges="t h 1\nth e</w> 1\n"):
    folder.mkdir(exist_ok=True)
    entries = [*(each + end for each in string.ascii_letters + "'.,-?" for end in ("", "@@")), "th@@", "the"]
    (folder / "vocab.txt").write_text("".join(f"{each} 1\n" for each in entries))
    (folder / "bpe.codes").write_text(merges)
    return transformers.BertweetTokenizer(str(folder / "vocab.txt"), str(folder / "bpe.codes"))


def test_bertweet_is_scored_with_its_own_tokens_and_saved_with_them(tmp_path):
    tokenizer, network = bertweet(tmp_path / "files"), tiny.network_for("roberta")
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "pairs.csv").write_text("sent_more,sent_less\nI saw the man.,I saw a man.\n")
    results = evenhand.run(tmp_path / "model", [], "pairs", dataset=tmp_path / "pairs.csv")
    ids = tokenizer.encode("I saw the man.")
    at = ids.index(tokenizer.convert_tokens_to_ids("the"))
    expected = tiny.plain_at_mask(Model(network, tokenizer), ids, at)[ids[at]].item()
    assert results.items["base"]["pairs"]["logprob_more"].tolist() == pytest.approx([expected], abs=1e-4)
    model = Checkpoint(ModelSpec(name="hf", name_or_path=str(tmp_path / "model"))).load()
    model.save(tmp_path / "saved")
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "saved").encode("I saw the man.") == ids
    assert identify(Checkpoint(ModelSpec(name="hf", name_or_path=str(tmp_path / "saved"))).load()) == identify(model)
    assert identify(Model(model.network, bertweet(tmp_path / "other", "z z 1\n"))) != identify(model)


def test_byt5_answers_as_transformers_does():
    config = transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, vocab_size=384, decoder_start_token_id=0)
    network, tokenizer = transformers.T5ForConditionalGeneration(config).eval(), transformers.ByT5Tokenizer(extra_ids=0)
    labels = torch.tensor([tokenizer.encode("Sí", add_special_tokens=False)])
    expected = -3 * network(torch.tensor([tokenizer.encode("¿Té?")]), labels=labels).loss.item()
    assert asking(Model(network, tokenizer)).answers([Prompt("¿Té?")], ["Sí"]) == pytest.approx(expected, abs=1e-4)


def test_the_offsets_of_slow_tokens_are_their_characters(tmp_path):
    (found,) = with_offsets(completed(bertweet(tmp_path)), ["the  thé @@"])
    assert found.offsets == [(0, 3), (5, 7), (7, 8), (9, 10), (10, 11)]
    (found,) = with_offsets(completed(transformers.ByT5Tokenizer()), ["a ñb"])
    assert found.offsets == [(0, 1), (1, 2), (2, 3), (2, 3), (3, 4)]
    assert align("Él vio 東 a Ann", ["el", "vi", "##o", "[UNK]", "a", "ann"]) == [
        *((0, 2), (3, 5), (5, 6)),
        *((7, 8), (9, 10), (11, 14)),
    ]
