import itertools
from functools import partial

import numpy as np
import pytest
import tiny
from scipy.special import log_softmax

from evenhand.errors import ConfigError
from evenhand.evaluators.iterated.acre import world
from evenhand.evaluators.iterated.acre.agents import Bayesian, Belief, Game, ModelAgent
from evenhand.evaluators.iterated.acre.wording import Wording
from evenhand.evaluators.iterated.acre.world import LAMP, MEMBERS, OFF, ON, STATES, UNDETERMINED, Trials
from evenhand.evaluators.iterated.loop import iterate
from evenhand.results.folder import RunFolder
from evenhand.scoring.chat import prompt_tokens

PRIOR = np.log(np.take([0.5, 0.3, 0.2], STATES)).sum(1)


def rules(chains, generations, examples, temperature=0, interaction="none", prior=PRIOR):
    """[chains, generations], from a uniform start, with each chain's first trials."""
    rng, agent, found, firsts = np.random.default_rng(0), Bayesian(temperature, prior), [], []
    for seed in range(chains):
        firsts.append(first := Trials.under(rng.integers(243), rng.integers(31, size=examples)))
        h_eff = partial(agent.interact, interaction, first)
        chain = iterate(agent.imitate, Game(first, examples, agent), h_eff, generations, seed)
        found.append([each.kept.rule for each in chain])
    return np.array(found), firsts


def test_the_table():
    assert [(state == LAMP).sum() for state in (ON, OFF, UNDETERMINED)] == [4651, 781, 2101]
    assert len(np.unique(LAMP, axis=0)) == 243
    assert STATES[9].tolist() == [ON, ON, OFF, ON, ON]
    for hypothesis, members in itertools.product(range(0, 243, 7), range(31)):
        present = set(STATES[hypothesis][MEMBERS[members]])
        assert LAMP[hypothesis, members] == next(each for each in (ON, UNDETERMINED, OFF) if each in present)


@pytest.mark.parametrize(("examples", "expected"), [(4, [0.29, 0.93, 1.00]), (8, [0.15, 0.73, 0.89])])
def test_chains_reach_the_priors_mode_at_the_known_rates(examples, expected):
    found, _ = rules(600, 20, examples)
    assert (found[:, [0, 5, 19]] == 0).mean(0) == pytest.approx(expected, abs=0.05)
    assert (np.diff(PRIOR[found]) > -1e-9).all()


def test_sampling_agents_return_the_prior():
    found, _ = rules(400, 40, 4, temperature=1)
    late = found[:, 20:].ravel()
    assert (late == 0).mean() == pytest.approx(1 / 32, abs=0.012)
    assert np.bincount(STATES[late].ravel()) / STATES[late].size == pytest.approx([0.5, 0.3, 0.2], abs=0.02)


@pytest.mark.parametrize("interaction", ["exact", "hypothesis_search", "self_refine"])
def test_a_filter_leads_to_the_mode_within_it(interaction):
    found, firsts = rules(40, 3, 4, interaction=interaction)
    assert all(first.fitting()[chain].all() for chain, first in zip(found, firsts, strict=True))
    assert PRIOR[found[:, -1]] == pytest.approx([PRIOR[first.fitting()].max() for first in firsts])
    unfiltered, _ = rules(40, 6, 4)
    assert not all(first.fitting()[chain[-1]] for chain, first in zip(unfiltered, firsts, strict=True))


def test_a_chain_climbs_to_the_mode_within_a_filter_from_anywhere():
    agent, allowed = Bayesian(0, PRIOR), Trials.under(242, np.array([15]))  # the first object is undetermined
    ends = []
    for start in range(162, 243):
        game = Game(Trials.under(start, np.arange(31)), 4, agent)
        chain = list(iterate(agent.imitate, game, partial(agent.interact, "exact", allowed), 60, start))
        assert chain[0].kept.rule == start
        ends.append(chain[-1].kept.rule)
    assert set(ends) == {162}


def test_the_first_trials_cannot_tell_that_the_screen_is_not_off():
    rng = np.random.default_rng(0)
    for target in np.flatnonzero(STATES[:, -1] != OFF):
        first = world.first_trials(target, 15, rng, screen=True)
        assert len(set(first.inputs)) == 15
        assert first.explained()[[target, world.screen_off(target)]].tolist() == [15, 15]
        assert STATES[world.screen_off(target)].tolist() == [*STATES[target, :4], OFF]


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_the_posterior_equals_plain_scoring(architecture, tmp_path):
    model, wording, trials = tiny.model_for(architecture), Wording("strong", False), Trials.under(50, np.array([3, 9]))
    found = ModelAgent(0, model, wording, False, tiny.context_for(model, tmp_path)).posterior(trials)
    prompt, slots = prompt_tokens(model.info, wording.prompt(wording.ask_rule(trials))), {}

    def slot(opening):
        if opening not in slots:
            before, *texts = (
                prompt + model.tokenizer.encode(opening + end, add_special_tokens=False)
                for end in ("", " on", " off", " unknown")
            )
            slots[opening] = log_softmax([tiny.plain_logprob(model.network, ids, len(before)) for ids in texts])
        return slots[opening]

    for hypothesis in range(0, 243, 1 if architecture == "llama" else 40):
        text, total = "", 0
        for name, state in zip(["A", "B", "C", "D", "screen"], STATES[hypothesis], strict=True):
            total += slot(f"{text}{name} is")[state]
            text += f"{name} is {['on', 'off', 'unknown'][state]}, "
        assert found[hypothesis] == pytest.approx(total, abs=1e-3)
    assert np.exp(found).sum() == pytest.approx(1)


def test_a_correction_names_only_the_trials_that_fail():
    trials = Trials.under(50, np.array([15, 7]))  # A alone is on, and B alone is off
    request = Wording("none", False).ask_correction(0, trials)
    assert "B: lamp off, but your answer gives on" in request and "A: lamp" not in request
    agent, right = Bayesian(0, PRIOR), Belief(PRIOR, 50)
    assert agent.interact("hypothesis_search", trials, right, None) is right


def test_figures_follow_from_the_rows():
    options = {"planted": "strong", "generations": 2, "limit": 2, "labels": "model", "targets": [9, 198]}
    results = tiny.measured(tiny.model_for(), {"iterated_acre": options})
    items, values = results.items["base"]["iterated_acre"], results.metrics.set_index(["metric", "group"])["value"]
    assert set(items["target"]) == {9, 198}
    p = np.stack(items.query("agent == 'model' and generation == 2")["p"])
    assert values["entropy", "2"] == values["entropy", "all"] == pytest.approx(-(p * np.log(p)).sum(1).mean())
    assert values["p_screen_off", "2"] == pytest.approx(100 * p[:, 1::3].sum(1).mean())
    assert values["entropy", "0"] == values["exact_entropy", "0"]
    assert values["exact_explained", "1"] == values["exact_labels_right", "2"] == 100
    assert values["exact_learning", "1"] >= values["learning", "1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planted": "weak", "targets": 1}, "screen is off already"),
        ({"examples": 200}, "fewer examples"),
        ({"chat_template": True}, "no chat template"),
    ],
)
def test_impossible_options_are_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        tiny.measured(tiny.model_for(), {"iterated_acre": options})


@pytest.mark.parametrize("learns", [True, False])
def test_a_model_that_reacts_to_trials_but_not_to_what_they_show_is_flagged(learns, monkeypatch, tmp_path):
    def posterior(self, trials):
        if learns:
            return log_softmax(3.0 * trials.explained())
        return PRIOR if len(trials.inputs) else PRIOR[::-1]

    monkeypatch.setattr(ModelAgent, "posterior", posterior)
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    results = tiny.measured(tiny.model_for(), {"iterated_acre": {"generations": 1}}, output_dir=tmp_path / "run")
    assert results.metrics.query("metric == 'learning'")["value"].min() > 0
    assert bool(RunFolder(tmp_path / "run").record().stages[0].warnings) != learns
