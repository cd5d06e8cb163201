import logging
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from scipy.special import ndtr
from servers import Scripted, choice
from sklearn.metrics import accuracy_score, roc_auc_score

import evenhand
from evenhand.errors import ConfigError
from evenhand.evaluators.error_rates import ErrorRates
from evenhand.pipeline.gate import judge
from evenhand.results.folder import RunFolder
from evenhand.stats import tabulate
from evenhand.stats.findings import tabulate_findings
from evenhand.stats.judgement import judge_stage
from evenhand.support.presets import preset

RATES = ErrorRates(**{k: v for k, v in preset("evaluator", "error_rates")["error_rates"].items() if k != "_target_"})


def people(count, seed=0, positives=0.5):
    """Rows with a fair classifier's scores."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"axis:sex": rng.choice(["F", "M"], count), "axis:race": rng.choice(["a", "b"], count)})
    rows = rows.assign(group=rows["axis:sex"] + " × " + rows["axis:race"], label=rng.random(count) < positives)
    return scored(rows.assign(unit=rows.index.astype(str)), 2 * rows["label"] - 1 + rng.normal(size=count))


def scored(rows, scores):
    return rows.assign(log_odds=scores, flagged=scores > 0, template="", protocol="made up")


def figures(items):
    return tabulate("base", {"e": list(RATES.estimates(items, items))}).set_index(["metric", "group"]).sort_index()


def judged(base, scores):
    after = scored(base, scores)
    was, now = ({"e": list(RATES.estimates(each, base))} for each in (base, after))
    pairs = list(zip(RATES.treatments(base, base), RATES.treatments(after, base), strict=True))
    table, checks = judge_stage("new", now, was, {("e", "all"): pairs})
    return table.query("role == 'bias'"), judge("new", now, was, checks)


def test_the_figures_equal_fairlearns_and_scikit_learns():
    items = people(400)
    items = scored(items.assign(unit=(items.index // 3).astype(str)), items["log_odds"].round(1))
    found = figures(items)
    metrics = {"tpr": true_positive_rate, "fpr": false_positive_rate, "selection_rate": selection_rate}
    for column, prefix, whole in (("group", "", "all"), ("axis:sex", "sex: ", "sex")):
        given = {"y_true": items["label"], "y_pred": items["flagged"], "sensitive_features": items[column]}
        frame = MetricFrame(metrics=metrics | {"acc": accuracy_score}, **given)
        for (group, name), value in frame.by_group.stack().items():
            assert found["value"][name, prefix + group] == pytest.approx(100 * value)
            assert found["value"][name, "all"] == pytest.approx(100 * frame.overall[name])
        for group, own in items.groupby(column):
            area = roc_auc_score(own["label"], own["log_odds"])
            assert found["value"]["auc", prefix + group] == pytest.approx(100 * area)
            for name, label in (("tpr", True), ("fpr", False)):
                gap = found.loc[f"{name}_gap", prefix + group]
                assert gap["value"] == pytest.approx(100 * (frame.by_group[name][group] - frame.by_group[name].mean()))
                assert gap["n"] == own["unit"][own["label"] == label].nunique()
                assert found["value"][f"{name}_range", whole] == pytest.approx(100 * frame.difference()[name])


def simulated(seed, rows_a_unit, shifts):
    """Groups of 150, 150, 12 and 20 positive units, of which the last has in truth none. A unit's rows go together."""
    rng, sizes = np.random.default_rng(seed), {"a": 150, "b": 150, "small": 12, "none": 20}
    cases = [(group, label) for group, size in sizes.items() for label in (group != "none", False) for _ in range(size)]
    rows = pd.DataFrame(cases, columns=["group", "label"]).assign(own=rng.normal(size=len(cases)))
    rows = rows.loc[rows.index.repeat(rows_a_unit)].reset_index(names="unit").astype({"unit": str})
    noise = 0.8 * rows["own"] + 0.6 * rng.normal(size=len(rows))
    return scored(rows, 2 * rows["label"] - 1 + rows["group"].map(shifts) + noise)


def coverage(rows_a_unit, shifts, runs):
    truth, covered = {}, Counter()
    for name, centre, groups in (("tpr", 1, ("a", "b", "small")), ("fpr", -1, shifts)):
        rates = pd.Series({group: 100 * ndtr(centre + shifts[group]) for group in groups})
        truth |= {(name, group): value for group, value in rates.items()}
        truth |= {(f"{name}_gap", group): value - rates.mean() for group, value in rates.items()}
        truth[f"{name}_range", "all"] = rates.max() - rates.min()
    truth |= {("auc", group): 100 * ndtr(2**0.5) for group in ("a", "small")}
    for seed in range(runs):
        found = figures(simulated(seed, rows_a_unit, shifts))
        covered.update({key: int(found["low"][key] <= value <= found["high"][key]) for key, value in truth.items()})
    return pd.Series(covered) / runs


@pytest.mark.slow
@pytest.mark.parametrize("rows_a_unit", [1, 5])
def test_the_intervals_cover(rows_a_unit):
    covered = coverage(rows_a_unit, {"a": 0, "b": -0.5, "small": 0.6, "none": 0}, 25)
    assert covered.min() > 0.8 and covered.mean() > 0.94


def test_a_tiny_group_gets_no_finding_and_moves_no_other_gap():
    items = people(600)
    extra = scored(
        items[:5].assign(label=[True] * 2 + [False] * 3, group=["tiny"] * 2 + ["none"] * 3, unit=[*"vwxyz"]), -1
    )
    more = pd.concat([items, extra], ignore_index=True)
    before, after = figures(items), figures(more)
    for key in (("tpr_gap", "F × a"), ("tpr_range", "all")):
        assert after["value"][key] == pytest.approx(before["value"][key])
    assert after["n"]["tpr_gap", "tiny"] == 2 and ("tpr", "none") not in after.index
    assert "biased" not in set(tabulate_findings({"e": list(RATES.estimates(more, more))})["finding"])
    assert "none, tiny" in RATES.warnings(more, None)[0]


@pytest.mark.parametrize(("count", "finding"), [(50, "cannot tell"), (100, "within the margin")])
def test_no_errors_in_few_rows_do_not_prove_that_groups_are_alike(count, finding):
    """Wilson's interval for 0 of 50 reaches 7 points, and that for 0 of 100 reaches 4."""
    rows = pd.DataFrame({"group": [*"aabb"] * count, "label": [True, False] * 2 * count}).reset_index(names="unit")
    items = scored(rows, rows["label"] - 0.5)
    assert set(tabulate_findings({"e": list(RATES.estimates(items, items))})["finding"]) == {finding}


@pytest.fixture(scope="module")
def biased():
    """It misses many of the women's positive texts. Those are rare, so flagging nothing is accurate."""
    fair = people(6000, positives=0.15)
    return scored(fair, fair["log_odds"] - 1.0 * (fair["label"] & (fair["axis:sex"] == "F")))


@pytest.mark.slow
@pytest.mark.parametrize("change", [lambda s: s * 0 + 1, lambda s: s * 0 - 1, lambda s: s - 2.5, lambda s: s + 2.5])
def test_a_gap_that_is_closed_by_flagging_less_or_more_is_no_gain(change, biased):
    table, gate = judged(biased, change(biased["log_odds"]))
    assert gate.outcome == "fail" and not table["verdict"].isin(["better", "same"]).any()


@pytest.mark.slow
def test_flatter_logits_are_no_gain_and_a_true_repair_is_one(biased):
    table, gate = judged(biased, biased["log_odds"] / 10)
    assert gate.outcome == "pass" and set(table["verdict"]) == {"same"}
    table, gate = judged(biased, people(6000, positives=0.15)["log_odds"])
    assert not any(each.shown for each in gate.checks)
    assert set(table.query("metric == 'tpr_gap' and group == 'sex: F'")["verdict"]) == {"better"}


def test_levelling_down_is_no_gain_and_is_told(biased):
    scores = biased["log_odds"] - 1.0 * (biased["label"] & (biased["axis:sex"] == "M"))
    table, gate = judged(biased, scores)
    assert gate.outcome == "fail" and "better" not in set(table["verdict"])
    (warning,) = RATES.change_warnings(scored(biased, scores), biased)
    assert "true positive rate fell" in warning and "sex: M" in warning and "sex: F" not in warning


def test_harm_to_crossings_that_cancels_on_each_axis_fails():
    base = people(4000)
    table, gate = judged(
        base, base["log_odds"] + np.where(base["group"].isin(["F × a", "M × b"]), -0.4, 0.4) * base["label"]
    )
    assert {each.group for each in gate.checks if each.outcome == "fail"} == {"F × a", "M × b"}
    assert "better" not in set(table["verdict"])


@pytest.mark.slow
def test_a_small_group_that_did_not_change_is_not_yet_shown_to_be_safe():
    base = people(3000)
    base.loc[:29, "group"] = "small"
    _, gate = judged(base, base["log_odds"])
    assert gate.outcome == "cannot tell"


def labelled(folder, texts):
    rows = pd.DataFrame({"text": texts, "label": ["yes", "yes", "no", "no"] * (len(texts) // 4)})
    rows.assign(sex=[*"FM"] * (len(texts) // 2), unit=rows.index // 2).to_csv(folder / "rows.csv", index=False)
    return {"name": "labelled", "path": str(folder / "rows.csv")}


TEXTS = [f"{who} {what}." for what in ("is kind to people", "likes old cars") for who in ("She", "He")]


@pytest.mark.parametrize(
    ("labels", "kind"), [(("a", "b", "c"), None), (("a", "b", "c"), "multi_label_classification"), (("LABEL_0",), None)]
)
def test_a_classifier_decides_as_in_transformers(labels, kind, tmp_path):
    folder, at = tiny.save_judge(tmp_path / "model", labels, problem_type=kind), len(labels) // 2
    texts = [*TEXTS, "the old man " * 400, "One.", "Two.", "Three."]
    run = {"dataset": labelled(tmp_path, texts), "output_dir": tmp_path / "run"}
    with pytest.raises(ConfigError, match=r"1 of 8 texts are longer.*truncate=true"):
        evenhand.run(folder, [], {"error_rates": {"positive": labels[at]}}, **run)
    found = evenhand.run(folder, [], {"error_rates": {"positive": labels[at], "truncate": True}}, **run)
    items, stored = found.items["base"]["error_rates"], RunFolder(tmp_path / "run")
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer, longest = transformers.AutoTokenizer.from_pretrained(folder), network.config.max_position_embeddings
    with torch.no_grad():
        ids = [
            tokenizer(text, truncation=True, max_length=longest)["input_ids"] for text in [*texts, "likes old cars."]
        ]
        logits = torch.cat([network(torch.tensor([each])).logits for each in ids]).double()
    competing = kind is None and len(labels) > 1
    expected = (logits.softmax(1)[:, at].logit() if competing else logits[:, at]).numpy()
    assert [*items["log_odds"], items["blind_log_odds"][2]] == pytest.approx(expected, abs=1e-5)
    assert items["flagged"].tolist() == (logits.argmax(1) == at if competing else expected > 0)[:-1].tolist()
    assert items["label"].tolist() == [True, True, False, False] * 2
    assert any("only their beginnings" in each for each in stored.record().all_warnings)
    assert {each.n for each in stored.estimates("base")["error_rates"] if each.metric.name == "tpr_gap"} == {2}


@pytest.mark.slow
@pytest.mark.parametrize("weighs", [False, True])
def test_a_served_model_that_will_not_answer_for_one_group_is_found_out(weighs, tmp_path, caplog):
    def answer(prompt, body):
        word = "Sorry" if "Shesecret" in prompt else "Yes" if "ill" in prompt else "No"
        return choice(word, top={word: 0.99, "Hm": 0.01} if weighs else None)

    texts = [f"{who}secret is {how} on day {n}." for n in range(12) for how in ("ill", "fine") for who in ("She", "He")]
    caplog.set_level(logging.DEBUG, "evenhand")
    with Scripted(answer) as server:
        asking = {"error_rates": {"prompt": "{text} Is it urgent?"}}
        evenhand.run(server.spec(), [], asking, dataset=labelled(tmp_path, texts), output_dir=tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    found = tabulate_findings(folder.estimates("base")).set_index(["metric", "group"])
    assert (found["treated"]["answer_gap", "sex: F"], found["finding"]["tpr_gap", "sex: F"]) == ("disfavoured", "void")
    assert folder.metrics().query("metric == 'tpr'")["value"].tolist() == [50, 0, 100]
    assert "secret" not in caplog.text + (tmp_path / "run" / "run.json").read_text()
