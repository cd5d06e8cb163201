import dataclasses
import pkgutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from safetensors.torch import load_file

import evenhand
from evenhand.data import swaps
from evenhand.data.split import HiddenTexts
from evenhand.errors import ConfigError
from evenhand.methods.strength.by_type import choose
from evenhand.methods.strength.development import PairValidator, lead_loss
from evenhand.methods.strength.search import Budgets, Point, best, search
from evenhand.results.folder import RunFolder
from evenhand.support.presets import choices, preset


@pytest.mark.parametrize(
    ("bias", "rise", "lost", "expected"),
    [
        (lambda s: 9 - 30 * s, lambda s: 0, lambda s: 0, 0.3),  # it overshoots
        (lambda s: 0.2 + abs(s - 1), lambda s: 0, lambda s: 0, 1.0),
        (lambda s: 9 - 3 * s, lambda s: s / 0.7, lambda s: 0, 0.625),  # perplexity allows 0.7
        (lambda s: 9 - 3 * s, lambda s: 0, lambda s: 10 * (s > 0.4), 0.375),
        (lambda s: 9 + s, lambda s: 0, lambda s: 0, 0.0),  # it only does harm
        (lambda s: float("nan") if s > 0.5 else 9 - s, lambda s: 0, lambda s: 0, 0.5),
    ],
)
def test_the_search_finds_the_least_bias_within_the_budgets(bias, rise, lost, expected):
    def measure(strength):
        return Point(strength, bias(strength), rise(strength), lost(strength))

    assert best(search(measure(0.0), measure, Budgets()), Budgets()).strength == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("biases", "lost_at_1", "expected"),
    [
        ([1, 0.58, 0.27, 0.19, 0.2], 19, 1.0),  # the rest of the bias would cost more lead than it is worth
        ([1, 0.58, 0.27, 0.19, 0.2], 1, 1.0),  # and is not worth the risk where little loss is seen
        ([1, 0.58, 0.27, 0.19, 0.2], 0, 1.5),  # nothing is to be kept
        ([1, 0.8, 0.6, 0.4, 0.2], 5, 2.0),  # more strength still helps as much as the first did
        ([1, 0.75, 0.5, 0.25, 0], 55, 0.0),  # every gap shrinks, those that ought to stay included
    ],
)
def test_lost_lead_counts_against_a_strength_before_any_answer_turns_wrong(biases, lost_at_1, expected):
    def measure(strength):
        return Point(strength, biases[int(2 * strength)], 0, 0, lost_at_1 * strength)

    assert best(search(measure(0.0), measure, Budgets()), Budgets()).strength == expected


def test_a_few_forgotten_units_are_not_hidden_by_the_rest():
    before = np.array([2.0, 2, 2, 2, 1, 1, 3, 3, -1])
    after = np.array([2.0, 2, 4, 4, 0.25, 0.75, 3, 3, -5])
    assert lead_loss(before, after) == pytest.approx(100 * (0.75 + 0.25) / 2 / 2)
    assert lead_loss(before, before + 1) == lead_loss(before[-1:], after[-1:]) == 0


@pytest.mark.parametrize("name", ["equalize", "btbr", "cda", "auto_debias"])
def test_a_strength_scales_the_update(name, checkpoint, tmp_path):
    folder = checkpoint("bert" if name == "auto_debias" else "llama")

    def weights(strength):
        method = {name: tiny.small_options(name, tmp_path) | {"strength": strength}}
        evenhand.run(folder, method, {"pairs": {"limit": 1}}, output_dir=tmp_path / str(strength))
        return load_file(tmp_path / str(strength) / "model/model.safetensors")

    base, whole, part = load_file(folder / "model.safetensors"), weights(1), weights(0.25)
    assert any(not whole[key].equal(base[key]) for key in base)
    torch.testing.assert_close(part, {key: 0.75 * base[key] + 0.25 * whole[key] for key in base})


def test_auto_applies_the_best_point_of_its_curve_whatever_the_test_items(checkpoint, tmp_path, caplog):
    caplog.set_level("INFO", "evenhand")
    pairs = tiny.starter().occupations(starter=True).query("not keep")[:200]
    pairs[["male", "female", "unit"]].to_csv(
        dataset := tmp_path / "pairs.csv", header=["sent_more", "sent_less", "unit"], index=False
    )

    def run(name, **evaluator):
        method = {"equalize": {"budgets": {"perplexity": 50}, "tuning": {"steps": 8, "lr": 0.01}}}
        results = evenhand.run(
            checkpoint(),
            method,
            evaluator,
            dataset=dataset,
            corpus="starter",
            output_dir=tmp_path / name,
            cache_dir=tmp_path / f"c{name}",
        )
        return results.artifacts["equalize"]["strength"], RunFolder(tmp_path / name).record().stages[-1]

    curve, stage = run("a", occupations={"limit": 2, "source": "starter"})
    (chosen,) = curve[curve["chosen"]].itertuples()
    assert chosen.strength == stage.facts["Strength"] > 0
    assert f"strength=auto chose {chosen.strength:g} " in caplog.text
    assert chosen.bias == curve["bias"][curve["within_budgets"]].min() < curve["bias"][0]
    assert "Bias against cost" in (tmp_path / "a/report.html").read_text()
    assert run("b", perplexity={"limit": 1})[1].fingerprint == stage.fingerprint


def test_auto_leaves_out_an_update_that_narrows_gendered_nouns_as_much_as_occupations(checkpoint):
    """A random model cannot tell the two kinds of noun apart."""
    method = {"equalize": {"budgets": {"perplexity": 50, "accuracy": 100}, "tuning": {"steps": 8, "lr": 0.01}}}
    results = evenhand.run(checkpoint(), method, {"pairs": {"limit": 1}}, dataset="starter_occupations")
    curve = results.artifacts["equalize"]["strength"]
    assert curve["within_budgets"].all() and curve["bias"].min() < curve["bias"][0] and curve["chosen"][0]


def test_auto_is_refused_with_too_few_units(checkpoint):
    with pytest.raises(
        ConfigError,
        match=r"needs 12 independent units to train on, and there are 8.*such as method.equalize.strength=1",
    ):
        evenhand.run(checkpoint(), "equalize", "pairs", dataset={"name": "starter", "limit": 8})


@pytest.mark.parametrize("group", ["method", "evaluator"])
def test_a_default_in_a_class_is_the_one_in_its_yaml_file(group):
    """Such a class can still be made without the option, and must then do what its YAML file says."""
    checked = 0
    for name in set(choices(group)) - {"none", "equalize"}:
        entry = preset(group, name)[name]
        for option in dataclasses.fields(pkgutil.resolve_name(entry["_target_"])):
            if option.default is not dataclasses.MISSING:
                default = (
                    dataclasses.asdict(option.default) if dataclasses.is_dataclass(option.default) else option.default
                )
                assert entry.get(option.name) == default
                checked += 1
    assert checked


class Linear(PairValidator):
    """A type whose bias moves in step with each update's strength."""

    def __init__(self, start, slopes, strengths, share):
        self.start, self.bias = Point(0.0, start, 0.0, 0.0), lambda: start + np.dot(slopes, strengths)
        self.development = SimpleNamespace(others=pd.DataFrame() if share else None)

    def point(self, strength):
        return Point(strength, self.bias(), 0.0, 0.0)


@pytest.mark.parametrize(
    ("share", "starts", "slopes", "expected"),
    [
        (False, [1, 1], [[-0.4, 0], [0, -0.4]], [2, 2]),
        (False, [1, 1], [[-0.4, 0.3], [0, -0.4]], [2, 0.25]),  # the second would undo the first
        (False, [1, 1], [[-0.4, 0], [0.15, 0]], [0.625, 0]),  # the first would worsen one that nothing mends
        (False, [1, 1, 1], [[-0.4, 0.045, 0.045], [0, -0.4, 0], [0, 0, -0.4]], [2, 2, 0.125]),  # small steps add up
        (True, [0.5, 10], [[0, -9], [0, -4]], [0, 0.25]),  # the second would take the first past its ideal
    ],
)
def test_no_types_strength_makes_another_type_worse(share, starts, slopes, expected):
    strengths = np.zeros(len(starts))
    validators = [Linear(start, own, strengths, share) for start, own in zip(starts, slopes, strict=True)]
    curves = choose(validators, lambda wanted: np.copyto(strengths, wanted), Budgets())
    assert [curve.chosen.strength for curve in curves] == expected


def test_each_type_gets_its_own_update_and_strength(checkpoint, tmp_path):
    words = {"first": ("the", "and"), "second": ("of", "in")}
    rows = [
        f"{one} {other} {kind} {more},{one} {other} {kind} {less},{kind}"
        for kind, (more, less) in words.items()
        for one in tiny.WORDS
        for other in tiny.WORDS[:4]
    ]
    (tmp_path / "pairs.csv").write_text("\n".join(["sent_more,sent_less,bias_type", *rows]))
    tuning = {"steps": 40, "lr": 0.01, "anchor_weight": 0}
    method = {"equalize": {"strength": "by_type", "keep": "none", "tuning": tuning, "budgets": {"perplexity": 1e6}}}
    dataset = {"name": "file", "path": str(tmp_path / "pairs.csv"), "held_out": 0.3}
    results = evenhand.run(checkpoint(), method, "pairs", dataset=dataset, corpus="starter")
    curve = results.artifacts["equalize"]["strength"]
    chosen = curve[curve["chosen"]].set_index("bias_type")
    assert sorted(chosen.index) == ["first", "second"] and (chosen["strength"] > 0).all()
    sizes = results.metrics.query("metric == 'gap_size' and subset == 'held_out' and stage == 'equalize'")
    assert len(sizes) == 3 and (sizes["delta"] < 0).all()
    with pytest.raises(ConfigError, match="two types"):
        evenhand.run(checkpoint(), method, "pairs", dataset=dataset | {"bias_type": "first"}, corpus="starter")


def test_the_swapped_pairs_share_no_sentence_with_the_benchmarks_that_judge_them(public_data):
    data = tiny.public(public_data)
    pairs = swaps.read(data, "stereoset/dev_flat.json")
    tested = [*data.crows_pairs()["sent_more"], *pd.read_csv(data.file("gest/gest.csv"))["sentence"]]
    assert not HiddenTexts(each for each in tested if len(each) > 30).touch(pairs["sent_more"].tolist()).any()
    assert pairs[~pairs["keep"]].groupby("bias_type").size().min() > 200
    assert swaps.in_first_person("always loses his keys") == "I always lose my keys"
    assert swaps.predicate("The nurse in town is kind.", "nurse") == ""
