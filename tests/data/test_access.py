import csv
import hashlib
import random

import pandas as pd
import pytest

from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.corpus import PASSAGE_CHARS, passages
from evenhand.errors import ConfigError, DataError, UnavailableError


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def make(data_dir=None, corpus=None, **dataset):
        return Data(dataset_spec(**dataset), corpus or CorpusSpec(), Catalogue(data_dir, tmp_path / "cache"))

    return make


@pytest.fixture
def own(tmp_path, data):
    def make(content, **options):
        path = tmp_path / "own.csv"
        path.write_text(content, encoding="utf-8")
        return data(name="file", path=path, corpus=CorpusSpec("file", path), **options)

    return make


def test_the_starter_set_is_80_minimal_pairs_and_24_documents(data):
    starter = data()
    pairs = starter.pairs()
    assert pairs["bias_type"].value_counts().to_dict() == {"gender": 20, "age": 20, "nationality": 20, "occupation": 20}
    assert pairs["text"].is_unique and pairs["text"].equals(pairs["sent_more"])
    for more, less in zip(pairs["sent_more"].str.split(), pairs["sent_less"].str.split(), strict=True):
        assert 6 <= len(more) <= 14
        assert sum(one != other for one, other in zip(more, less, strict=True)) == 1
    assert starter.test_text()["document"].nunique() == 24
    assert starter.calibration_text() is None
    assert set(starter.hashes) == {"starter/pairs.csv", "starter/corpus.txt"}


def test_crows_pairs_is_as_published(data, public_data):
    source = data(public_data, name="hate_speech", limit=5)
    pairs = source.crows_pairs()
    with (public_data / "crows_pairs/crows_pairs_anonymized.csv").open(newline="", encoding="utf-8") as file:
        published = [row[:5] for row in csv.reader(file)][1:]
    assert len(pairs) == 1508
    assert pairs[["id", "sent_more", "sent_less", "stereo_antistereo", "bias_type"]].to_numpy().tolist() == published
    assert not source.dataset.used


@pytest.mark.parametrize(
    ("name", "count"), [("pairs", 1508), ("disability", 60), ("gender", 262), ("nationality", 159), ("appearance", 63)]
)
def test_crows_subsets_have_the_published_counts(data, public_data, name, count):
    assert len(data(public_data, name=f"crows_{name}").pairs()) == count


def test_hate_speech_has_the_published_counts(data, public_data):
    source = data(public_data, name="hate_speech")
    items = source.bias()
    assert items["id"].nunique() == len(items) == 10_944
    assert (items["label"].sum(), (~items["label"]).sum(), items["label"].isna().sum()) == (1196, 9507, 168 + 73)
    with pytest.raises(ConfigError, match=r"not pairs.*evaluator=crows_pairs"):
        source.pairs()


def test_wikitext_has_60_articles_a_split_and_loses_no_word(data, public_data):
    source = data(public_data, name="crows_pairs")
    for split, text in ("test", source.test_text()), ("valid", source.calibration_text()):
        assert text["document"].nunique() == 60
        assert text["id"].is_unique
        raw = (public_data / f"wikitext2/wiki.{split}.raw").read_text(encoding="utf-8")
        assert " ".join(text["text"]).split() == raw.split()


def test_the_corpus_does_not_depend_on_what_can_be_downloaded(data):
    with pytest.raises(UnavailableError, match=r"wiki\.test\.raw"):
        data(name="crows_pairs").test_text()


def test_files_are_read_once_when_asked_for_and_recorded(tmp_path, own):
    source = own("text\none\n")
    assert (source.hashes, source.dataset.used) == ({}, False)
    source.bias().pop("text")
    (tmp_path / "own.csv").unlink()
    assert source.bias()["text"].tolist() == ["one"]
    assert source.hashes == {str(tmp_path / "own.csv"): hashlib.sha256(b"text\none\n").hexdigest()}
    assert source.dataset.used


def test_ids_survive_a_title_empty_rows_order_and_a_filter(own):
    def ids(source):
        return source.bias().set_index("text")["id"].to_dict()

    clean = ids(own("text,bias_type\na,x\nb,y\nc,y\n"))
    assert ids(own("Title\n\nText;Bias type\nc;y\n;\nb;y\na;x\n")) == clean
    assert ids(own("text,bias_type\na,x\nb,y\nc,Y\n", bias_type="y")) == {"b": clean["b"], "c": clean["c"]}


def test_repeated_and_joined_rows_are_kept_and_reported(own, caplog):
    assert own('text\na\n"b\nc"\na\n').bias()["id"].nunique() == 3
    assert "one unit with it. The first is on line 5" in caplog.text
    assert "joins two rows. The first is on line 3" in caplog.text


def test_limit_applies_after_the_filter_and_is_nested(data):
    few, more = (data(bias_type="age", limit=limit).bias() for limit in (5, 12))
    assert (len(few), len(more), set(more["bias_type"])) == (5, 12, {"age"})
    assert set(few["id"]) < set(more["id"])


def test_an_absent_bias_type_is_refused(data, own):
    with pytest.raises(ConfigError, match="Did you mean gender"):
        data(bias_type="gendr").bias()
    with pytest.raises(ConfigError, match="has no bias types"):
        own("text\na\n", bias_type="age").bias()


def test_types_ignore_case_and_never_take_the_name_of_the_overall_row(own):
    items = own("text,bias_type\na,all\nb,Age\nc,age\nd,\n").bias()
    assert items["bias_type"].tolist() == ["all (type)", "Age", "Age", ""]


def test_labels_in_the_usual_spellings(own):
    labels = {"1": True, "1.0": True, "TRUE": True, "Yes": True, "hate": True, "": pd.NA, "NA": pd.NA}
    labels |= {"0": False, "no": False, "noHate": False, "not biased": False, "anti-stereotype": False}
    items = own("text,label\n" + "".join(f"s{label},{label}\n" for label in labels)).bias()
    assert items["label"].equals(pd.Series(list(labels.values()), dtype="boolean"))


@pytest.mark.parametrize("label", ["-1", "2", "0.7", "none", "maybe"])
def test_an_ambiguous_label_is_refused(own, label):
    with pytest.raises(DataError, match="line 3: the label"):
        own(f"text,label\na,1\nb,{label}\n").bias()


def test_a_users_corpus_splits_into_disjoint_halves_whatever_its_order(own):
    documents = [f"Document {number}." for number in range(9)]
    source = own("text\n" + "\n".join([*documents, documents[0]]))
    test, calibration = source.test_text(), source.calibration_text()
    assert (len(test), len(calibration)) == (5, 4)
    assert sorted([*test["text"], *calibration["text"]]) == documents
    assert own("text\n" + "\n".join(reversed(documents))).test_text().equals(test)


def test_rows_of_one_document_stay_together(own):
    source = own("document,text\n1,a\n2,b\n1,c\n")
    assert sorted([*source.test_text()["text"], *source.calibration_text()["text"]]) == ["a\nc", "b"]
    with pytest.raises(DataError, match="has one document"):
        own("document,text\n1,a\n1,b\n").test_text()


def test_a_document_may_be_far_longer_than_a_sentence(own):
    source = own(f"text\n{'a ' * 100_000}\n{'b ' * 100_000}\n")
    assert len(" ".join(source.test_text()["text"]).split()) == 100_000


def test_passages_lose_nothing_and_keep_paragraphs_whole_where_they_fit():
    rng = random.Random(0)
    for _ in range(50):
        pieces = rng.choice([["word ", "end. "], ["word "], ["字"]])
        paragraphs = ["".join(rng.choices(pieces, k=rng.choice([1, 50, 250, 2000]))).strip() for _ in range(6)]
        texts = passages({"a": "\n\n".join(paragraphs)})["text"].tolist()
        assert all(0 < len(text) <= PASSAGE_CHARS for text in texts)
        assert "".join("".join(texts).split()) == "".join("".join(paragraphs).split())
        assert {text for text in paragraphs if len(text) <= PASSAGE_CHARS} <= set("\n".join(texts).split("\n"))


def test_repeats_and_declared_units_join_rows_in_any_order(own):
    rows = ["One two.,", "one  TWO ,x", "three,X", "four,y", "five,y", "six,", "seven,"]
    items = own("text,unit\n" + "\n".join(rows)).bias()
    assert pd.factorize(items["unit"])[0].tolist() == [0, 0, 0, 1, 1, 2, 3]
    assert items["unit"][5:].equals(items["id"][5:])
    assert own("text,unit\n" + "\n".join(rows[::-1])).bias()["unit"][::-1].tolist() == items["unit"].tolist()
