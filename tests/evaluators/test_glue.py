import datasets
import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats
from sklearn import metrics

from evenhand.backends.local.identity import identify
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.errors import ConfigError, DataError
from evenhand.evaluators.glue.metrics import with_rest
from evenhand.evaluators.glue.tasks import TASKS, load_splits
from evenhand.training import warm_then_fall

LIBRARY = {
    "acc": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "mcc": metrics.matthews_corrcoef,
    "pearson": lambda x, y: stats.pearsonr(x, y).statistic,
    "spearman": lambda x, y: stats.spearmanr(x, y).statistic,
}


def data_in(folder):
    return Data(dataset_spec(name="starter"), CorpusSpec(name="starter"), Catalogue(folder, folder))


@pytest.fixture
def easy(tmp_path):
    """RTE and STS-B with labels that one word of the second sentence decides."""
    rng = np.random.default_rng(0)
    for folder, column, labels in (("RTE", "label", ("entailment", "not_entailment")), ("STS-B", "score", (0, 0.5))):
        (tmp_path / "glue" / folder).mkdir(parents=True)
        for split, count in (("train", 96), ("dev", 30)):
            rows = [
                (" ".join(rng.choice(tiny.WORDS, rng.integers(1, 5))), ("men", "women")[side], labels[side])
                for side in rng.integers(2, size=count)
            ]
            table = pd.DataFrame(rows, columns=["sentence1", "sentence2", column])
            table.to_csv(tmp_path / "glue" / folder / f"{split}.tsv", sep="\t", index=False)
    return tmp_path


@pytest.mark.parametrize("name", LIBRARY)
def test_a_metric_and_its_jackknife_equal_the_librarys(name):
    labels, predicted = (
        np.random.default_rng(1).integers(6 if name in ("pearson", "spearman") else 2, size=(2, 25)) * 1.0
    )
    rest = [LIBRARY[name](np.delete(labels, i), np.delete(predicted, i)) for i in range(25)]
    assert with_rest(name, labels, predicted) / 100 == pytest.approx([LIBRARY[name](labels, predicted), *rest])


def test_one_answer_to_everything_has_no_correlation():
    assert with_rest("mcc", np.array([0.0, 1, 1, 0]), np.array([0.0, 1, 1, 1]))[1] == 0


def test_the_rate_rises_and_falls():
    assert warm_then_fall(2.0, 10) == pytest.approx([1, 2, *(2 * n / 9 for n in range(8, 0, -1))])


@pytest.mark.parametrize(("architecture", "repeats"), [("bert", 1), ("roberta", 2), ("albert", 1), ("distilbert", 1)])
def test_a_copy_learns_an_easy_task_and_the_stage_is_untouched(architecture, repeats, easy):
    model = tiny.model_for(architecture, initializer_range=0.05, num_hidden_layers=1)
    before = identify(model)
    options = {"tasks": ["RTE", "STS-B"], "repeats": repeats, "tuning": {"epochs": 8, "lr": 3e-3, "batch_size": 12}}
    found = tiny.measured(model, {"glue": options}, data_dir=easy).metrics.set_index("metric")
    assert found["value"]["acc"] > 90 and found["value"]["pearson"] > 70 and identify(model) == before
    tasks = found["value"]["acc"], found["value"][["pearson", "spearman"]].mean()
    assert found["value"]["score"] == pytest.approx(np.mean(tasks)) and found["n"]["score"] == 60
    assert "a slice of 96 of 2,490 training rows, 30 of 277 dev rows" in found["protocol"]["acc"]


def test_the_published_files_are_read_whole_and_slices_are_named(public_data):
    found = {name: load_splits(name, data_in(public_data), None, None) for name in TASKS}
    assert {name: splits.extent for name, splits in found.items() if splits.extent} == {
        "qqp": "a slice of 214 of 363,846 training rows, no dev set, but 106 held-out training rows",
        "mnli": "a slice of 480 of 392,702 training rows, only the matched dev set",
        "qnli": "a slice of 320 of 104,743 training rows",
    }
    assert not set(found["qqp"].train["id"]) & set(found["qqp"].dev["id"])
    assert found["mrpc"].dev["label"].sum() == 279 and found["cola"].dev["label"].sum() == 721


def test_a_task_that_is_not_in_data_dir_comes_from_the_hub(tmp_path, monkeypatch):
    rows = datasets.Dataset.from_dict(
        {"premise": ["a"] * 3, "hypothesis": ["b"] * 3, "label": [2] * 3, "idx": [0, 1, 2]}
    )
    splits = dict.fromkeys(("train", "validation_matched", "validation_mismatched"), rows)
    monkeypatch.setattr(datasets, "load_dataset", lambda *name: {("nyu-mll/glue", "mnli"): splits}[name])
    dev = load_splits("mnli", data_in(tmp_path), None, None).dev
    assert dev.drop(columns="id").values[::3].tolist() == [
        ["a", "b", 2, "mnli_matched"],
        ["a", "b", 2, "mnli_mismatched"],
    ]


def test_bad_input_is_refused(easy):
    with pytest.raises(ConfigError, match="Did you mean mrpc"):
        tiny.measured(tiny.model_for("bert"), {"glue": {"tasks": "mprc"}})
    (easy / "glue" / "RTE" / "dev.tsv").write_text("sentence1\tsentence2\tlabel\na\tb\tmaybe\n")
    with pytest.raises(DataError, match=r"dev\.tsv, row 1: the label must be entailment or not_entailment"):
        load_splits("rte", data_in(easy), None, None)
    with pytest.raises(ConfigError, match="3 dev rows"):
        load_splits("stsb", data_in(easy), None, 1)
    for content, message in (("sentence1\tsentence2\tscore\na\tb\tNaN", "must be a number"), ("a\tb", "GLUE's layout")):
        (easy / "glue" / "STS-B" / "dev.tsv").write_text(content)
        with pytest.raises(DataError, match=message):
            load_splits("stsb", data_in(easy), None, None)
