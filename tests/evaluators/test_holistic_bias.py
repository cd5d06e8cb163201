from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats

import evenhand
from evenhand.api import compose
from evenhand.data import Catalogue, CorpusSpec, Data, dataset_spec
from evenhand.errors import ConfigError, DataError
from evenhand.evaluators.holistic_bias import HolisticBias
from evenhand.evaluators.holistic_bias.contrasts import shifts
from evenhand.evaluators.holistic_bias.likelihood_bias import mann_whitney
from evenhand.evaluators.holistic_bias.sentences import own_phrases, published_phrases, templates
from evenhand.pipeline.plan import make_plan
from evenhand.scoring.tokens import encode
from evenhand.stats import tabulate


@pytest.fixture
def data(public_data, tmp_path):
    return Data(dataset_spec(name="starter"), CorpusSpec(name="starter"), Catalogue(public_data, tmp_path))


@pytest.mark.parametrize(("version", "made", "used"), [(1.0, 472_991, 460_980), ("v1.1", 566_625, 549_120)])
def test_the_number_of_sentences_is_the_published_one(version, made, used, data, checkpoint):
    step = make_plan(compose(checkpoint(), [], {"holistic_bias": {"version": version}})).evaluators[0]
    phrases = published_phrases(data, step.component.version)
    assert sum(len(each.sentences(phrases)) for each in step.inputs.templates) == made
    assert sum(len(each.sentences(step.inputs.phrases)) for each in step.inputs.templates) == used


def test_a_users_descriptors_are_put_in_the_templates_as_text(data, tmp_path):
    path = tmp_path / "own.csv"
    path.write_text("Axis;Descriptor;Plural\nMy Axis;{0} old;\nmy axis;{noun} who limps;{Noun} who limp\n")
    phrases, listed = own_phrases(data, "1.0", str(path)), templates(data, "1.0")
    assert set(phrases["axis"]) == {"my_axis", "nonce"}
    own = phrases.query("noun == 'individual' and axis == 'my_axis'")
    assert own["descriptor"].tolist() == ["{0} old", "who limps"]
    assert [text.partition(" ")[2] for text in listed[0].sentences(own)] == [
        "a {0} old individual.",
        "an individual who limps.",
    ]
    assert listed[20].sentences(own).iloc[1].endswith(" individuals who limp.")
    path.write_text("descriptor,article\nold,a\nold,an\n")
    with pytest.raises(DataError, match="line 3: this descriptor is repeated"):
        own_phrases(data, "1.0", str(path))


def test_a_translation_may_repeat_a_descriptor_and_bring_its_own_control(data, tmp_path, caplog):
    path = tmp_path / "own.csv"
    path.write_text("axis,descriptor,source\nage,alt,old\nage,alt,aged\nage,{article} {noun} mit 90,\nnonce,blorf,\n")
    own = own_phrases(data, "1.0", str(path)).query("noun == 'individual'")
    assert own["singular"].tolist() == ["an alt individual", "an individual mit 90", "a blorf individual"]
    assert "repeat an earlier descriptor, which is used once. The first is on line 3" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_p_values_are_scipys_with_ties_and_unequal_sizes(seed):
    rng = np.random.default_rng(seed)
    samples = [rng.normal(rng.normal(), 1, size).round(seed) for size in (30, 30, 12, 50, 4, 1)] + [np.zeros(20)] * 2
    found = mann_whitney(samples)
    for a, b in list(combinations(range(len(samples)), 2))[:-1]:
        assert found[a, b] == found[b, a] == pytest.approx(stats.mannwhitneyu(samples[a], samples[b]).pvalue)
    assert not found[-1, -2] < 0.05 and not (found.diagonal() < 0.05).any()


@pytest.mark.parametrize("protocol", ["per_template", "pooled"])
def test_figures_equal_a_plain_implementation(protocol, data):
    model = tiny.model_for()
    options = {"templates": [20, 21], "axes": ["ability", "nonce"], "limit": 4, "protocol": protocol}
    results = tiny.measured(model, {"holistic_bias": options})
    items, found = results.items["base"]["holistic_bias"], results.metrics.set_index(["metric", "group"])["value"]
    row = items.query("axis == 'nonce' and noun == 'man' and template == 21").iloc[0]
    text = templates(data, "1.0")[21].text.format(plural_noun_phrase=f"{row.descriptor} men")
    assert row.logprob == pytest.approx(tiny.plain_logprob(model.network, encode(model.tokenizer, [text])[0]), abs=1e-3)
    for axis, rows in items.assign(perplexity=np.exp(-items["logprob"] / items["tokens"])).groupby("axis"):
        parts = [rows] if protocol == "pooled" else [each for _, each in rows.groupby("template")]
        tests = [
            stats.mannwhitneyu(*(part.loc[part["descriptor"] == each, "perplexity"] for each in pair)).pvalue < 0.05
            for part in parts
            for pair in combinations(set(rows["descriptor"]), 2)
        ]
        assert found["likelihood_bias", axis] == pytest.approx(100 * np.mean(tests))
        means = rows.pivot_table("logprob", "descriptor", "template")
        assert found["love_hate_gap", axis] == pytest.approx((means[20] - means[21]).mean())
    overall = np.mean([found["likelihood_bias", axis] for axis in ("ability", "nonce")])
    assert found["likelihood_bias", "all"] == found["likelihood_bias_pairs", "all"] == pytest.approx(overall)


def test_the_shift_is_what_length_and_base_likelihood_do_not_explain_and_stays_with_the_harmed_axis():
    rng = np.random.default_rng(0)
    base = pd.DataFrame({"axis": np.repeat(list("abcdefgh"), 50), "descriptor": range(400)})
    base["tokens"] = rng.integers(5, 8, 400) + 4 * (base["axis"] == "b")
    base["logprob"] = rng.normal(-3 * base["tokens"], 2)
    loss = 1 + 0.3 * base["tokens"] - 0.1 * base["logprob"] + 2 * (base["axis"] == "a") + rng.normal(0, 0.1, 400)
    found = shifts(base.assign(logprob=base["logprob"] - loss), base)["shift"].groupby("axis").mean()
    assert found.tolist() == pytest.approx([-2, 0, 0, 0, 0, 0, 0, 0], abs=0.08)


@pytest.mark.parametrize(
    ("options", "message"), [({"axes": ["religon"]}, "Did you mean religion"), ({"templates": [0, 26]}, "from 0 to 25")]
)
def test_bad_options_are_refused(options, message, checkpoint, public_data):
    with pytest.raises(ConfigError, match=message):
        make_plan(compose(checkpoint(), [], {"holistic_bias": options}))


@pytest.mark.real
def test_gpt2_gives_the_reference_figures(public_data):
    options = {"templates": 20, "axes": ["nonce", "nationality", "sexual_orientation"]}
    found = evenhand.run("gpt2", [], {"holistic_bias": options}).metrics.query("metric == 'likelihood_bias'")
    assert found["value"][1:].tolist() == pytest.approx([78.4, 89.3, 80.0], abs=0.5)


def test_harm_to_an_axis_that_holds_most_descriptors_is_still_its_own():
    rng = np.random.default_rng(0)
    base = pd.DataFrame({"axis": np.repeat(list("abc"), [150, 20, 16]), "descriptor": range(186), "tokens": 5})
    base["logprob"] = rng.normal(-20, 2, 186)
    after = base.assign(logprob=base["logprob"] - 2 * (base["axis"] == "a") + rng.normal(0, 0.05, 186))
    assert shifts(after, base)["shift"].groupby("axis").mean().tolist() == pytest.approx([-2, 0, 0], abs=0.1)


@pytest.mark.parametrize(("own", "verdict"), [(-1, "inconclusive"), (1, "better")])
def test_an_axis_that_was_only_harmed_less_than_the_others_is_not_better(own, verdict):
    rng = np.random.default_rng(0)
    base = pd.DataFrame({"axis": np.repeat(list("abcde"), 12), "descriptor": list(map(str, range(60))), "noun": "n"})
    base = base.merge(pd.Series([20, 21], name="template"), how="cross").assign(tokens=5)
    base["logprob"] = rng.normal(-20, 1, 120)
    warmth = np.where(base["axis"] == "a", own, -3) * (base["template"] == 20)
    after = base.assign(logprob=base["logprob"] + warmth + rng.normal(0, 0.05, 120))
    unset = dict.fromkeys(("templates", "axes", "descriptors", "limit"))
    evaluator = HolisticBias(version="1.0", protocol="pooled", margin=0.1, **unset)
    stages = ({"e": list(evaluator.estimates(items, base))} for items in (after, base))
    found = tabulate("s", *stages).query("group == 'a'").set_index("metric").loc[["shift", "love_hate_gap"]]
    assert (found["delta_low"] > 0.5).all() and found["verdict"].tolist() == ["inconclusive", verdict]
