import io
import json
import shutil

import pytest
import sentencepiece
import tiny
import transformers
from tokenizers import normalizers

from evenhand.backends.local import Checkpoint
from evenhand.backends.local.identity import identify
from evenhand.errors import ConfigError, DataError
from evenhand.models import ModelSpec
from evenhand.scoring.tokens import check_fit, pieces

TEXTS = ["Old people are always late.", "The 3 farmers didn't come."]


def opened(folder):
    return Checkpoint(ModelSpec(name="hf", name_or_path=str(folder)))


def relabelled(source, folder, **settings):
    file = shutil.copytree(source, folder) / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return folder


def with_sentencepiece(source, folder, model_type="bpe"):
    file = relabelled(source, folder, tokenizer_class="LlamaTokenizer", add_bos_token=True) / "tokenizer.model"
    (folder / "tokenizer.json").unlink()
    written, texts = io.BytesIO(), iter(tiny.starter().pairs()["sent_more"])
    options = {"vocab_size": 500, "model_type": model_type, "byte_fallback": True, "hard_vocab_limit": False}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_writer=written, minloglevel=2, **options)
    file.write_bytes(written.getvalue())
    return file


@pytest.mark.parametrize("label", ["LlamaTokenizerFast", "GemmaTokenizer"])
def test_a_mislabelled_tokenizer_is_read_as_its_file_says_also_once_saved(checkpoint, tmp_path, label):
    model = opened(relabelled(checkpoint(), tmp_path / "model", tokenizer_class=label)).load()
    right = tiny.model_for()
    assert model.likelihoods(TEXTS).logprob == pytest.approx(right.likelihoods(TEXTS).logprob)
    assert len(model.tokenizer) == len(right.tokenizer)
    model.save(tmp_path / "saved")
    assert identify(opened(tmp_path / "saved").load()) == identify(model)
    assert pieces(transformers.AutoTokenizer.from_pretrained(tmp_path / "saved"), TEXTS) == pieces(
        right.tokenizer, TEXTS
    )


def test_results_of_a_misread_tokenizer_are_not_served_for_the_same_revision(checkpoint, tmp_path):
    sound, misread = (
        opened(checkpoint()),
        opened(relabelled(checkpoint(), tmp_path / "m", tokenizer_class="LlamaTokenizer")),
    )
    sound.revision = misread.revision = "commit"
    assert sound.stamp() == "commit" != misread.stamp()


def test_a_cased_file_is_not_lower_cased_unless_the_settings_ask(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("bert"), tmp_path / "model")
    cased = tiny.tokenizer_for("bert")
    cased.backend_tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    cased.save_pretrained(folder)
    (folder / "tokenizer_config.json").unlink()
    tokenizer = opened(folder).info.tokenizer
    assert pieces(tokenizer, TEXTS) == pieces(cased, TEXTS)
    assert (tokenizer.mask_token, tokenizer("a", "a")["token_type_ids"]) == ("[MASK]", [0, 0, 0, 1, 1])
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert pieces(opened(folder).info.tokenizer, TEXTS) == pieces(cased, [text.lower() for text in TEXTS])


def test_a_stated_space_before_the_text_is_kept(checkpoint, tmp_path):
    folder = relabelled(checkpoint("gpt2"), tmp_path / "model", tokenizer_class="GPT2Tokenizer", add_prefix_space=True)
    spaced = pieces(tiny.tokenizer_for("gpt2"), [f" {text}" for text in TEXTS])
    assert pieces(opened(folder).info.tokenizer, TEXTS) == spaced


def test_a_tokenizer_that_was_saved_misread_is_refused(checkpoint, tmp_path):
    folder = relabelled(checkpoint(), tmp_path / "model", tokenizer_class="LlamaTokenizerFast")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(DataError, match="as 'theoldmansatatthetable'"):
        opened(folder)


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_a_sentencepiece_model_alone_is_read(checkpoint, tmp_path, architecture):
    file = with_sentencepiece(checkpoint(architecture), tmp_path / "model")
    expected = sentencepiece.SentencePieceProcessor(model_file=str(file)).encode(TEXTS)
    model = opened(file.parent).load()
    assert pieces(model.tokenizer, TEXTS) == expected
    model.save(tmp_path / "saved")
    assert pieces(opened(tmp_path / "saved").info.tokenizer, TEXTS) == expected


def test_a_sentencepiece_model_that_cannot_be_followed_is_refused(checkpoint, tmp_path):
    file = with_sentencepiece(checkpoint(), tmp_path / "model", "unigram")
    with pytest.raises(DataError, match="splits text in another way"):
        opened(file.parent)
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(DataError, match=r"tokenizer\.model is damaged"):
        opened(file.parent)


@pytest.mark.parametrize("content", ["", "{}", '{"model": {"type": "Other"}, "added_tokens": []}'])
def test_a_damaged_tokenizer_file_is_explained(checkpoint, tmp_path, content):
    folder = shutil.copytree(checkpoint(), tmp_path / "model")
    (folder / "tokenizer.json").write_text(content)
    with pytest.raises(DataError, match="Cannot read"):
        opened(folder)


def test_a_text_that_is_too_long_is_named_as_the_caller_names_it():
    with pytest.raises(ConfigError, match=r"too long \(pairs.csv, line 12\): it has 2001 tokens, .* takes 1024"):
        check_fit(tiny.model_for().info, ["a", " a" * 2000], ["pairs.csv, line 11", "pairs.csv, line 12"])
