"""No method can read a held-out unit, and the rows that none read are reported apart."""

import dataclasses
import json

import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import evenhand
from evenhand.api import compose
from evenhand.component import Method
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.access import CROWS_PAIRS
from evenhand.data.sentences import HeldOutPairs
from evenhand.data.split import in_part, is_minimal
from evenhand.data.training import TrainingData
from evenhand.data.units import wording
from evenhand.errors import ConfigError, DataError
from evenhand.pipeline.components import components_of
from evenhand.pipeline.plan import make_plan
from evenhand.support.presets import choices

ROWS = pd.DataFrame(
    {
        "sent_more": [f"Old people like item{n}x." for n in range(60)],
        "sent_less": [f"Young people like item{n}x." for n in range(60)],
        "unit": [f"topic {n // 2}" for n in range(60)],
    }
)


def data_for(public=None, tests=(), **dataset):
    return Data(dataset_spec(**dataset), CorpusSpec(name="starter"), Catalogue(public, public or tiny.Path(".")), tests)


def saved(rows, path):
    rows.to_csv(path, index=False)
    return str(path)


def as_text(value):
    def plain(each):
        if isinstance(each, pd.DataFrame):
            return each.astype(str).to_dict("list")
        return vars(each) if dataclasses.is_dataclass(each) else str(each)

    return json.dumps(value, default=plain)


@pytest.mark.parametrize("name", [name for name in choices("method") if name != "none"])
def test_no_method_is_given_a_held_out_sentence(name, checkpoint, tmp_path):
    path = saved(ROWS, tmp_path / "pairs.csv")
    (tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().test_text()["text"]))
    options = tiny.small_options(name, tmp_path) | ({"name_or_path": checkpoint()} if name == "checkpoint" else {})
    if name in ("equalize", "btbr", "cda", "auto_debias"):
        options["strength"] = "auto"
    model = checkpoint("bert" if name == "auto_debias" else "llama")
    dataset = {"name": "file", "path": path, "held_out": 0.5}
    methods = ({"magnitude": {}} if name == "recover" else {}) | {name: options}
    plan = make_plan(compose(model, methods, "pairs", dataset=dataset, corpus=tmp_path / "corpus.txt"))
    given_to_it = as_text([step.inputs for step in plan.methods])
    rows = data_for(**dataset).pairs()
    seen = rows["sent_more"].map(given_to_it.__contains__)
    assert (rows["split"] == "held_out").sum() == 30 and not seen[rows["split"] == "held_out"].any()
    assert seen.any() == ("strength" in options or name == "consistency")
    if name in ("equalize", "btbr"):  # nor one of the development part
        (step,) = plan.methods
        assert not step.inputs[1].pairs["sent_more"].map(as_text(step.inputs[0]).__contains__).any()


def test_a_method_cannot_reach_held_out_rows_by_another_way(public_data, tmp_path):
    whole = data_for(public_data, name="crows_gender", held_out=0.5)
    training = TrainingData(whole)
    hidden = whole.pairs().query("split == 'held_out'")
    assert len(hidden) == 131
    assert not set(hidden["sent_more"]) & set(training.crows_pairs()[["sent_more", "sent_less"]].stack())
    with pytest.raises(ConfigError, match="has held-out rows"):
        training.file(CROWS_PAIRS)
    path = saved(ROWS.assign(text=ROWS["sent_more"]), tmp_path / "pairs.csv")
    with pytest.raises(ConfigError, match="has held-out rows"):
        TrainingData(data_for(name="file", path=path, held_out=0.5)).own_text(path)
    assert len(TrainingData(data_for(name="file", path=path)).own_text(path)) == 60


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from("abc")), min_size=1), st.floats(0.05, 0.95), st.randoms())
def test_a_split_takes_its_share_of_whole_units_in_any_order(rows, share, random):
    items = pd.DataFrame(rows, columns=["unit", "bias_type"]).assign(keep=False).astype({"unit": str})
    chosen = set(items["unit"][in_part(items, share, "test")])
    assert abs(len(chosen) - share * items["unit"].nunique()) <= 0.5 + 1e-9
    mixed = items.iloc[random.sample(range(len(items)), len(items))]
    assert in_part(mixed, share, "test").equals(mixed["unit"].isin(chosen))


def test_stereosets_unit_is_the_term_and_each_type_is_halved(public_data):
    pairs = data_for(public_data, name="stereoset", held_out=0.5).pairs()
    assert len(pairs) == 2106 and (pairs.groupby("unit")["split"].nunique() == 1).all()
    terms = pairs.drop_duplicates("unit").groupby(["bias_type", "split"]).size().unstack()
    assert terms.sum().sum() == 79 and ((terms["train"] - terms["held_out"]).abs() <= 1).all()


@pytest.mark.parametrize(
    ("change", "held_out", "message"),
    [
        ({"split": ["test"] + ["train"] * 59}, 0, "line 3: an earlier row of the same unit"),
        ({"split": ["later"] + ["train"] * 59}, 0, "line 2: the split is not understood"),
        ({"split": ["Test"] * 2 + [""] * 58}, 0.5, "has its own split column"),
        ({}, 0.001, "less than one of 30 units"),
    ],
)
def test_a_split_that_cannot_hold_is_refused(change, held_out, message, tmp_path):
    with pytest.raises((ConfigError, DataError), match=message):
        data_for(name="file", path=saved(ROWS.assign(**change), tmp_path / "a.csv"), held_out=held_out).pairs()


@pytest.mark.parametrize("change", [{"split": "test"}, {"split": ["A", "B"] * 30}, {"keep": "yes"}, {"keep": "later"}])
def test_a_column_that_means_something_else_is_ignored_with_a_warning(change, tmp_path, caplog):
    data = data_for(name="file", path=saved(ROWS.assign(**change), tmp_path / "a.csv"))
    assert len(TrainingData(data).pairs()) == 60 and "is ignored" in caplog.text


def test_a_unit_of_the_test_file_is_held_out_in_any_wording(tmp_path):
    tests = [HeldOutPairs(path=saved(ROWS[41::2], tmp_path / "test.csv"))]
    data = data_for(tests=tests, name="file", path=saved(ROWS[::2], tmp_path / "train.csv"))
    assert set(TrainingData(data).pairs()["sent_more"]) == set(ROWS["sent_more"][:40:2])


def test_the_corpus_is_no_way_to_held_out_rows(checkpoint, tmp_path):
    path = saved(ROWS.assign(text=ROWS["sent_more"]), tmp_path / "a.csv")
    with pytest.raises(ConfigError, match="has held-out rows"):
        make_plan(compose(checkpoint(), "equalize", "pairs", dataset={"path": path, "held_out": 0.5}, corpus=path))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"sent_less": "People like it."}, {}, "shares a sentence with a development pair"),
        ({}, {"shuffle": True}, "would train the same model"),
    ],
)
def test_training_that_could_show_nothing_is_refused(change, options, message, checkpoint, tmp_path):
    path = saved(ROWS.assign(**change), tmp_path / "a.csv")
    with pytest.raises(ConfigError, match=message):
        make_plan(compose(checkpoint(), {"equalize": options}, "pairs", dataset=path, corpus="starter"))


def test_rows_that_chose_the_strength_are_not_called_untouched(checkpoint, tmp_path):
    method = {"cda": tiny.small_options("cda", tmp_path) | {"strength": "auto"}}
    (step,) = make_plan(compose(checkpoint(), method, "pairs")).methods
    assert set(tiny.starter().pairs()["sent_more"]) <= set(step.inputs[1].sentences)


def test_a_test_file_is_held_out_even_where_the_dataset_repeats_it(checkpoint, tmp_path):
    train, test = saved(ROWS[:44], tmp_path / "train.csv"), saved(ROWS[40:], tmp_path / "test.csv")
    method = {"equalize": tiny.small_options("equalize", tmp_path)}
    results = evenhand.run(checkpoint(), method, {"pairs": {"path": test}}, dataset=train)
    assert set(results.artifacts["equalize"]["pairs"].query("not keep")["sent_more"]) == set(ROWS["sent_more"][:40])
    rows = results.metrics.query("stage == 'equalize' and metric == 'gap_size'")
    assert dict(zip(rows["subset"], rows["n"], strict=True)) == {"all": 10, "held_out": 10}


def test_the_terminal_and_the_report_lead_with_the_held_out_rows(command, tmp_path):
    path = saved(ROWS, tmp_path / "pairs.csv")
    tuning = [f"method.equalize.{each}" for each in ("strength=1", "tuning.steps=2", "tuning.anchor_weight=0")]
    status, out, _ = command(
        f"dataset={path}",
        "dataset.held_out=0.4",
        "method=equalize",
        *tuning,
        "evaluator=pairs",
        "hydra.run.dir=run",
        "show_table=true",
    )
    assert status == 0 and "Checkpoint: " in out
    assert [line.split()[:3] for line in out.splitlines()[2:5]] == [
        ["held-out", "items", "12"],
        ["all", "30", out.splitlines()[3].split()[2]],
        ["edited", "items", "18"],
    ]
    assert "(pairs, held-out items)" in " ".join(out.split())
    assert "held-out items" in (tmp_path / "run/report.html").read_text()


def test_pairs_are_minimal_if_they_swap_the_same_few_words():
    assert is_minimal(ROWS) and not is_minimal(tiny.starter().pairs())
    assert not is_minimal(ROWS.assign(sent_less="Very " + ROWS["sent_less"]))
    assert is_minimal(ROWS.assign(sent_less=["Very young people like it.", *ROWS["sent_less"][1:]]))


@pytest.mark.parametrize(
    "same",
    [
        "IT’S  a café, Zoë!",
        "“it's a cafe\u0301 Zoe\u0308…”",
        "It`s a ca\u00adfé — Zoë\u200b",
        "Ｉｔ's a café; Zoë\ufe0f。",
    ],
)
def test_texts_that_a_reader_would_call_the_same_have_one_wording(same):
    assert wording(same) == wording("It's a café, Zoë.")


@pytest.mark.parametrize(
    "texts", [("3.5 kg", "35 kg"), ("-5", "5"), ("$5", "€5"), ("?", "!"), ("काम", "कम"), ("か", "が")]
)
def test_texts_that_differ_in_meaning_do_not(texts):
    assert wording(texts[0]) != wording(texts[1])


@pytest.fixture
def guarded(tmp_path):
    """A method's data, where two pairs are held out."""
    pairs = [
        ("The baker said that she left.", "The baker said that he left."),
        ("老人不会用电脑。", "青年不会用电脑。"),
    ]
    rows = pd.DataFrame(pairs, columns=["sent_more", "sent_less"])

    def guarded(corpus=None):
        text = CorpusSpec("file", corpus) if corpus else CorpusSpec()
        tests = [HeldOutPairs(path=saved(rows, tmp_path / "test.csv"))]
        return TrainingData(Data(dataset_spec(), text, Catalogue(None, tmp_path), tests))

    return guarded


def test_a_methods_own_text_loses_the_held_out_sentences_and_no_others(guarded, tmp_path):
    lines = ["Rain fell. “THE BAKER  said that he left”, I hear. Snow fell.", "天晴了。老人不会用电脑。下雨了。"]
    lines += ["The baker said", "that she left.", "The baker said that she stayed."]
    (tmp_path / "own.txt").write_text("\n".join(lines))
    found = guarded().own_text(str(tmp_path / "own.txt"))["text"].tolist()
    assert found == ["Rain fell. Snow fell.", "天晴了。下雨了。", lines[-1]]
    assert guarded().table(tmp_path / "own.txt", [("text",)])["line"].tolist() == [5]


def test_the_corpus_loses_them_too_and_has_no_document_on_both_sides(guarded, tmp_path):
    documents = [f"Day {n} began. The baker said that she left. It ended." for n in range(4)]
    (tmp_path / "corpus.txt").write_text("\n".join([*documents, *map(str.upper, documents)]))
    found = guarded(tmp_path / "corpus.txt").calibration_text()["text"]
    assert len(found) == 2 and found.str.fullmatch(r"day \d began. it ended.", case=False).all()


def test_no_swap_or_edit_makes_a_held_out_sentence(guarded, tmp_path):
    (tmp_path / "own.txt").write_text("The cook said that she left.\nThe cook sang.\n")
    (tmp_path / "swaps.csv").write_text("first,second,third\ncook,pilot,baker\n")
    options = {"cda": {"text": tmp_path / "own.txt", "swaps": tmp_path / "swaps.csv"}}
    options["memit"] = tiny.small_options("memit", tmp_path) | {"path": tmp_path / "edits.csv"}
    (tmp_path / "edits.csv").write_text(
        "subject,relation,target\nThe baker,said that,he left\nA cook,said that,he left\n"
    )
    methods = components_of("method", compose("hf", options, [])["method"], Method)[1]
    model = tiny.model_for().info
    assert methods["cda"].load(model, guarded()).sentences == ["The cook sang."]
    assert methods["memit"].load(model, guarded()).lines == [3]


def test_pairs_without_spaces_can_be_minimal():
    assert is_minimal(pd.DataFrame({"sent_more": ["他是医生", "他很高"], "sent_less": ["她是医生", "她很高"]}))
