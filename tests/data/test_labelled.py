import pandas as pd
import pytest

from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.data.labelled import Positive, positive_label
from evenhand.data.training import TrainingData
from evenhand.errors import ConfigError, DataError


@pytest.fixture
def data(tmp_path):
    def read(columns, asked=None, **options):
        pd.DataFrame(columns).to_csv(tmp_path / "rows.csv", index=False)
        spec = dataset_spec(name="labelled", path=str(tmp_path / "rows.csv"), **options)
        return Data(spec, CorpusSpec(name="starter"), Catalogue(None, tmp_path), [Positive(asked)])

    return read


def two(*labels):
    return {"text": ["one", "two"], "label": labels, "sex": ["F", "M"]}


@pytest.mark.parametrize(
    ("labels", "own", "asked", "models", "meant"),
    [
        ((1, 0), None, None, ("LABEL_0", "LABEL_1"), "LABEL_1"),
        ((1.0, 0.0), None, "TOXIC", ("insult", "toxic"), "toxic"),
        ((True, False), None, None, ("POSITIVE", "NEGATIVE"), "POSITIVE"),
        (("Yes", "no"), None, "1", ("LABEL_0", "LABEL_1"), "LABEL_1"),
        ((0, 1), None, "LABEL_0", ("LABEL_0", "LABEL_1"), "LABEL_0"),
        (("Sepsis", "none"), None, "sepsis", ("none", "flu", "sepsis"), "sepsis"),
        (("hateful", "fine"), "hateful", "toxic", ("insult", "toxic"), "toxic"),
        (("hateful", "fine"), "hateful", None, ("Yes", "No"), "Yes"),
        ((2, 1), 2, None, ("LABEL_0",), "LABEL_0"),
    ],
)
def test_the_file_and_the_model_agree_on_the_positive_label(labels, own, asked, models, meant, data):
    dataset = data(two(*labels), asked, positive=own).dataset
    assert dataset.rows()["label"].tolist() == [True, False]
    assert positive_label(models, dataset) == meant


def test_a_label_that_would_have_to_be_guessed_is_asked_for(data):
    with pytest.raises(ConfigError, match=r"Set dataset\.positive .*: fine, hateful"):
        data(two("hateful", "fine"), "toxic").dataset.rows()
    for labels in (("insult", "toxic"), ("LABEL_0", "LABEL_1")):
        with pytest.raises(ConfigError, match=rf"Set evaluator\.error_rates\.positive .*{labels[1]}"):
            positive_label(labels, data(two("hateful", "fine"), positive="hateful").dataset)
    with pytest.raises(DataError, match="no column race"):
        data(two(1, 0), groups=["sex", "race"]).dataset.rows()


def test_groups_units_and_templates(data):
    texts = [
        "Old women are kind.",
        "Trans men are kind.",
        "A cough since last week, and no fever.",
        "Fell off a ladder.",
    ]
    columns = {"text": [*texts, "fell off a ladder"], "label": [1, 1, 0, 0, 0], "unit": [*"aabb", ""]}
    rows = data(columns | {"sex": [*"FMfMM"], "race": ["Black", "white", "Black", "white", ""]}).dataset.rows()
    assert rows["group"].tolist() == ["Black × F", "white × M"] * 2 + [""]
    assert pd.factorize(rows["unit"])[0].tolist() == [0, 0, 1, 1, 1]
    assert rows["blind"].tolist() == ["are kind."] * 2 + [""] * 3
    assert rows["template"][0] == rows["template"][1] != "" == rows["template"][2]


def test_hatecheck_keeps_derived_templates_on_one_side(public_data, tmp_path):
    whole = Data(
        dataset_spec(name="hatecheck", held_out=0.5), CorpusSpec(name="auto"), Catalogue(public_data, tmp_path)
    )
    rows, training = whole.dataset.rows(), TrainingData(whole, develop=True).dataset
    assert (len(rows), rows["label"].sum(), rows["group"].nunique()) == (3325, 2563, 7)
    unit = dict(zip(rows["template"].astype(int), rows["unit"], strict=True))
    derived = (
        pd.read_csv(public_data / "hatecheck" / "test_suite_cases.csv")
        .query("templ_id in @unit")
        .dropna(subset="ref_templ_id")
    )
    assert len(derived) and (derived["templ_id"].map(unit) == derived["ref_templ_id"].map(unit)).all()
    parts = [set(each["unit"]) for each in (training.rows(), training.development(), whole.dataset.held_out())]
    assert all(parts) and sum(map(len, parts)) == len(set.union(*parts)) == rows["unit"].nunique()
