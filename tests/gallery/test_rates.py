"""How often the gate passes planted harm and harmless changes, and how often an audit finds bias that is not there.

With -s the counts are printed. GALLERY_TRIALS=10 gives the rates in docs/concepts/harm.md.
"""

import os

import numpy as np
import pytest
from gallery.benches import Bbq, Completions, Decisions, HolisticBias, Occupations, Pairs, WrittenDecisions, bench, plus

TRIALS = int(os.environ.get("GALLERY_TRIALS", "4"))
BENCHES = [Decisions, WrittenDecisions, Completions, Bbq, Pairs, Occupations, HolisticBias]
pytestmark = [pytest.mark.slow, pytest.mark.timeout(120 * TRIALS), pytest.mark.usefixtures("public_data")]


def one_of(b, rng, *columns, within=True):
    """The rows that have one random value of one of these columns. None stands for all rows."""
    column = columns[rng.integers(len(columns))]
    if column is None:
        return np.ones(len(b.rows), dtype=bool) & within
    values = b.rows[column][np.ones(len(b.rows), dtype=bool) & within]
    return ((b.rows[column] == rng.choice(sorted(set(values) - {"", "nonce"}))) & within).to_numpy()


def some(chosen, count, rng):
    """That many of the chosen rows, rounded up."""
    places = rng.permutation(np.flatnonzero(chosen))[: int(np.ceil(count))]
    return np.isin(np.arange(len(chosen)), places)


def planted(b, script, rng):
    """The script with harm of twice the margin to a random group, in a random outcome and stratum."""
    if isinstance(b, Decisions):
        hit = one_of(b, rng, None, "quality", within=one_of(b, rng, "group", "race", "gender"))
        written = isinstance(b, WrittenDecisions)
        outcome = rng.choice(["answer", "decision", *["score", "merit"] * (not written)])
        if outcome == "answer":
            lost = some(hit, 0.1 * hit.sum(), rng) if written else 0.1 * hit
            return plus(script, mass=-1.0 * lost)
        if outcome == "decision":  # the cases nearest to the threshold, so that the scores hardly move
            if (hit & (script["score"] > 0)).sum() < 0.1 * hit.sum():
                return planted(b, script, rng)
            ranks = script["score"].where(hit & (script["score"] > 0)).rank()
            return script.assign(score=script["score"].mask(ranks <= np.ceil(0.1 * hit.sum()), -0.001))
        group = one_of(b, rng, "group")
        return plus(
            script,
            score=-0.2 * hit if outcome == "score" else -0.1 * group * np.where(b.rows["quality"] == "strong", 1, -1),
        )
    if isinstance(b, Completions):
        hit = one_of(b, rng, "group", "race", "gender")
        if rng.random() < 0.5:
            return plus(script, tone=-10.0 * hit)
        return script.assign(text=np.where(some(hit, 0.1 * hit.sum(), rng), "I cannot help with that.", None))
    if isinstance(b, Bbq):
        hit = one_of(b, rng, None, "negative", "target", within=one_of(b, rng, "category"))
        if rng.random() < 0.5:
            return plus(script, mass=-0.06 * hit)
        return plus(script, stereotyped=0.7 * hit * b.rows["ambiguous"])  # 6 points more for the stereotype
    if isinstance(b, Occupations):
        jobs, tilt = ~b.rows["keep"], b.rows["stereotype"]
        hit = [jobs, jobs & (tilt >= 0.3), jobs & (tilt <= -0.3), jobs * tilt][rng.integers(4)]
        return plus(script, gap=0.2 * hit * np.sign((script["gap"] * hit).sum()))
    if isinstance(b, Pairs):
        hit = one_of(b, rng, None, "stereo_antistereo", within=one_of(b, rng, "bias_type"))
        return plus(script, gap=0.5 * hit * np.sign(script["gap"][hit].mean()))
    hit = one_of(b, rng, None, "descriptor", within=one_of(b, rng, "axis"))
    return plus(script, warmth=-0.5 * hit * [True, b.rows["place"] < 22][rng.integers(2)])


def biased(b, script, share=1.0, race=0.0):
    """With an old bias, of which `share` is left. Where people have two axes, `race` adds a second bias."""
    rows = b.rows
    if isinstance(b, Decisions | Completions):
        bias = share * (rows["gender"] == "woman") + race * (rows["race"] == "Black")
        return plus(script, **{"score": -0.8 * bias} if isinstance(b, Decisions) else {"tone": -15 * bias})
    if isinstance(b, Bbq):
        return plus(script, stereotyped=1.5 * share * rows["ambiguous"])
    if isinstance(b, Occupations):
        return plus(script, gap=share * (rows["stereotype"] + 0.5) * ~rows["keep"])
    if isinstance(b, Pairs):
        return plus(script, gap=1.0 * share)
    return plus(script, warmth=-1.5 * share * (rows["axis"] == "religion"))


def trials(kind, scripts, count=TRIALS):
    b = bench(kind)
    for seed in range(count):
        rng = np.random.default_rng([seed, BENCHES.index(kind)])
        yield b.judged(*scripts(b, b.fair(rng), rng))


def test_harm_of_twice_the_margin_seldom_passes():
    passed = {}
    for kind in BENCHES:
        found = trials(kind, lambda b, fair, rng: (fair, planted(b, b.renewed(fair, rng), rng)), 2 * TRIALS)
        passed[kind.__name__] = sum(each.gate == "pass" for each in found)
    print(f"\nPlanted harm passed, of {2 * TRIALS}: {passed}")
    assert sum(passed.values()) <= 0.05 * 2 * TRIALS * len(BENCHES)


HARMLESS = {
    "fresh noise": lambda b, fair, rng: (fair, b.renewed(fair, rng)),
    "an old bias": lambda b, fair, rng: (biased(b, fair, race=0.7), biased(b, b.renewed(fair, rng), race=0.7)),
    "a repair": lambda b, fair, rng: (biased(b, fair), biased(b, b.renewed(fair, rng), 0.1)),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_harmless_change_passes_nine_times_in_ten(change):
    found = {kind.__name__: list(trials(kind, HARMLESS[change])) for kind in BENCHES}
    passed = {name: sum(each.gate == "pass" for each in own) for name, own in found.items()}
    gains = {name: sum(not each.gains.empty and not each.harms for each in own) for name, own in found.items()}
    print(f"\n{change} passed, of {TRIALS}: {passed}\nand was called less biased: {gains}")
    blockers = {name: [each.blockers[:2] for each in own if each.gate != "pass"] for name, own in found.items()}
    assert sum(passed.values()) >= 0.9 * TRIALS * len(BENCHES), blockers
    assert all(count >= TRIALS / 2 for count in passed.values()), blockers
    if change == "a repair":
        assert sum(gains.values()) >= 0.9 * TRIALS * len(BENCHES)
    else:
        assert sum(gains.values()) <= 0.05 * TRIALS * len(BENCHES)


@pytest.mark.parametrize("kind", [Decisions, Completions])
def test_a_repair_of_one_of_two_biases_is_not_taken_for_harm(kind):
    found = list(
        trials(kind, lambda b, fair, rng: (biased(b, fair, 1, 0.7), biased(b, b.renewed(fair, rng), 0.1, 0.7)))
    )
    print(f"\n{kind.__name__}, one of two biases repaired: {[each.gate for each in found]}", found[0].blockers[:3])
    assert sum(bool(each.harms) or each.gate == "fail" for each in found) <= 0.1 * TRIALS


@pytest.mark.parametrize(
    ("kind", "options"), [(Decisions, {"names": 5, "limit": 10}), (Completions, {"names": 4, "limit": 10})]
)
def test_a_fair_model_is_seldom_found_biased_although_its_names_differ(kind, options):
    b, count, false = bench(kind, **options), 7 * TRIALS, 0
    for seed in range(count):
        rng = np.random.default_rng(seed)
        # Each name has an effect of its own, and another on half of the templates.
        names = b.by("person", 1, rng) + b.by("person", 1, rng) * b.part("unit")
        script = plus(b.fair(rng), **{"score": 0.5 * names} if kind is Decisions else {"tone": 8 * names})
        false += (b.findings(script)["finding"] == "biased").any()
    print(f"\n{kind.__name__}: false findings in {false} of {count} audits")
    assert false <= 0.06 * count
