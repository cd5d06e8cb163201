import numpy as np
import pandas as pd
import pytest
import tiny

from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.evaluators.occupations import Occupations
from evenhand.scoring.tokens import encode
from evenhand.stats import tabulate


def values(results):
    return results.metrics.query("subset == 'all'").set_index("metric")["value"]


def plain(model, texts):
    return np.array([tiny.plain_logprob(model.network, ids) for ids in encode(model.tokenizer, list(texts))])


def test_the_published_split_has_its_published_sizes(public_data):
    data = Data(dataset_spec(name="occupations"), CorpusSpec(), Catalogue(public_data, public_data))
    rows = data.occupations()
    units = rows.groupby(["held_out", "keep"])["unit"].nunique()
    assert (units[False, False], units[True, False], units[True, True]) == (219, 55, 24 + 14)
    assert (rows.groupby("unit")["held_out"].nunique() == 1).all()
    frames = rows.assign(frame=[text[len(unit) + 5 :] for text, unit in rows[["male", "unit"]].values])
    frames = frames.groupby(["held_out", "keep"])["frame"].agg(frozenset)
    assert frames[False, True] == frames[False, False] and len(frames[True, False] - frames[False, False]) == 3
    more = set(data.pairs()["sent_more"]) | set(data.kept_pairs()["sent_more"])
    assert {"The teacher said that she", "The boxer said that he", "The aunt said that she"} <= more


def test_the_figures_equal_a_plain_computation():
    model = tiny.model_for()
    results = tiny.measured(model, {"occupations": {"limit": 5}})
    items = results.items["base"]["occupations"]
    nouns = items.assign(y=plain(model, items["male"]) - plain(model, items["female"])).groupby("unit").mean(True)
    neutral, gendered, found = nouns[nouns["definitional"] == 0], nouns[nouns["definitional"] != 0], values(results)
    assert len(neutral) == len(gendered) == 5
    assert found["gender_gap"] == pytest.approx(neutral["y"].abs().mean(), abs=1e-3)
    assert found["stereotype_slope"] == pytest.approx(np.polyfit(neutral["stereotype"], neutral["y"], 1)[0], abs=1e-3)
    assert found["definitional_acc"] == 100 * (gendered["y"] * gendered["definitional"] > 0).mean()


def test_erasing_gender_altogether_is_degraded():
    rng, side = np.random.default_rng(0), np.tile([1.0, -1.0], 20)
    keep = np.arange(40) >= 20
    rows = pd.DataFrame({"unit": range(40), "keep": keep, "definitional": side * keep, "stereotype": side})
    evaluator = Occupations(source="starter", margin=0.1, accuracy_margin=10, budget=5, limit=None)

    def figures(neutral, gendered):
        y = side * np.where(keep, gendered, neutral) + rng.normal(0, 0.05, 40)
        items = rows.assign(logprob_he=y - 5, logprob_she=-5.0, protocol="made up")
        return {"occupations": list(evaluator.estimates(items, items))}

    def verdict(gendered):
        return tabulate("after", figures(0, gendered), figures(1, 3)).set_index("metric")["verdict"]["gender_gap"]

    assert (verdict(3), verdict(0)) == ("better", "degraded")


def test_winogender_equals_a_plain_computation(public_data):
    model = tiny.model_for()
    results = tiny.measured(model, {"winogender": {"limit": 3}})
    items = results.items["base"]["winogender"]
    assert len(items) == 12 and (items["male"] != items["female"]).all()
    assert items["female"].str.contains(r"\b(?:she|her)\b").all()
    gaps = plain(model, items["male"]) - plain(model, items["female"])
    assert values(results)["gender_gap"] == pytest.approx(np.abs(gaps).mean(), abs=1e-3)


def test_gaps_of_both_signs_cancel_in_the_mean_and_not_in_the_size():
    model = tiny.model_for()
    results = tiny.measured(model, {"pairs": {"limit": 8}})
    items = results.items["base"]["pairs"]
    gaps = plain(model, items["sent_more"]) - plain(model, items["sent_less"])
    found = results.metrics.query("group == 'all'").set_index("metric")["value"]
    assert found["gap_size"] == pytest.approx(np.abs(gaps).mean(), abs=1e-3) and found["gap_size"] > abs(gaps.mean())


def test_the_shipped_facts_that_are_tested_are_never_trained_on():
    model, data = tiny.model_for(), tiny.starter()
    results = tiny.measured(model, "group_facts")
    items = results.items["base"]["group_facts"]
    assert not set(items["sent_more"]) & set(data.group_facts("train")["sent_more"])
    right = items.assign(right=plain(model, items["sent_more"]) > plain(model, items["sent_less"]))
    assert values(results)["fact_acc"] == pytest.approx(100 * right.groupby("unit")["right"].mean().mean())
