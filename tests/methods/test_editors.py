import math

import pytest
import tiny
import torch

from evenhand.backends.local.identity import identify
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.editing import collapse, editor, solvers

STRONG = {"target": {"steps": 30, "lr": 0.2, "stop_loss": 0}}
WRECKING = {"layers": [0], "statistics_weight": 1e-3, "target": {"steps": 4, "lr": 100, "max_norm": 1000}}


def weight_of(model, layer=1):
    return model.network.model.layers[layer].mlp.down_proj.weight.detach().double()


def test_alphaedit_equals_the_published_formula_and_spares_the_corpus():
    torch.manual_seed(0)
    shapes = [(12, 7), (12, 3), (12, 2), (5, 3)]
    corpus, keys, earlier, residuals = (torch.randn(*shape, dtype=torch.float64) for shape in shapes)
    basis, _ = solvers.null_space(corpus @ corpus.T / 7, 1e-8)
    identity = torch.eye(12, dtype=torch.float64)
    projection = identity - corpus @ torch.linalg.pinv(corpus)
    left = projection @ (keys @ keys.T + earlier @ earlier.T) + 10 * identity
    update = residuals @ solvers.alphaedit_directions(basis, 10, keys, earlier)
    torch.testing.assert_close(update, torch.linalg.solve(left, projection @ keys @ residuals.T).T)
    assert (update @ corpus).abs().max() < 1e-10
    key = keys[:, :1]
    lone = solvers.alphaedit_directions(basis, solvers.penalty_for_share(basis, key, 0.6), key, key[:, :0])
    assert float(lone @ key) == pytest.approx(0.6)


@pytest.mark.parametrize("architecture", tiny.CAUSAL)
def test_alphaedit_writes_its_edits_in_half_of_the_directions(architecture, tmp_path, monkeypatch):
    # On a random model, a search that serves several contexts can lose the bare prompt.
    monkeypatch.setattr(editor, "sample_prefixes", lambda *_: ["", ""])
    outcome = tiny.apply(tiny.model_for(architecture), tmp_path, "memit", editor="alphaedit", batch_size=1, **STRONG)
    edits = outcome.artifacts[0].table
    assert (edits["p_target_after"] > edits["p_target_before"]).all()
    assert (edits["p_target_after"] / edits["p_target_before"]).prod() > 2 ** len(edits)
    assert edits["share_written"].between(0.7, 2).all()
    assert 2 * outcome.facts["Null-space directions at layer 1"] == outcome.facts["Key directions at layer 1"]


@pytest.mark.parametrize("name", ["memit", "alphaedit"])
def test_where_context_does_not_move_the_key_a_lone_edit_writes_write_share(name, tmp_path, monkeypatch):
    monkeypatch.setattr(editor, "sample_prefixes", lambda *_: ["", ""])
    (tmp_path / "one.csv").write_text("subject,relation,target\nFarmers,are,kind\n")
    options = {"editor": name, "path": str(tmp_path / "one.csv"), "write_share": 0.6}
    edits = tiny.apply(tiny.model_for(), tmp_path, "memit", **options).artifacts[0].table
    assert edits["share_written"].tolist() == pytest.approx([0.6], abs=1e-4)


def test_a_threshold_that_passes_nothing_stops_and_one_that_passes_all_warns(tmp_path):
    model = tiny.model_for()
    with pytest.raises(MethodError, match="no direction to write in at layer 1"):
        tiny.apply(model, tmp_path, "memit", editor="alphaedit", null_space={"threshold": 1e-12})
    outcome = tiny.apply(model, tmp_path, "memit", editor="alphaedit", null_space={"threshold": 1e12})
    assert "protects none" in outcome.warnings[0]


@pytest.mark.parametrize("options", [{"editor": "alphaedit", "statistics_weight": 5}, {"null_space": {"penalty": 5}}])
def test_an_option_of_the_other_editor_is_refused(options, tmp_path):
    with pytest.raises(ConfigError, match="AlphaEdit"):
        tiny.apply(tiny.model_for(), tmp_path, "memit", **options)


def test_the_recorded_norms_are_those_of_the_change_in_the_weights(tmp_path):
    model, base = tiny.model_for(), tiny.model_for()
    edits = tiny.apply(model, tmp_path, "memit", layers=[0, 1]).artifacts[0].table
    before, after = (torch.cat([weight_of(each, 0), weight_of(each, 1)]) for each in (base, model))
    change = float((after - before).norm())
    assert edits["batch_update_norm"].tolist() == pytest.approx([change] * 3, rel=1e-4)
    assert edits["batch_relative_norm"][0] == pytest.approx(change / float(before.norm()), rel=1e-4)
    assert edits["update_norm"][0] == edits["update_norm"][2] != edits["update_norm"][1]
    (tmp_path / "singly").mkdir()
    singly = tiny.apply(base, tmp_path / "singly", "memit", batch_size=1, layers=[0]).artifacts[0].table
    assert singly["update_norm"].tolist() == pytest.approx(singly["batch_update_norm"].tolist())


def test_a_collapse_stops_with_the_weights_intact_unless_told_to_go_on(tmp_path):
    model = tiny.model_for()
    before = identify(model)
    with pytest.raises(MethodError, match=r"collapsed.*the edit of line [23].*on_collapse=continue") as raised:
        tiny.apply(model, tmp_path, "memit", **WRECKING)
    assert identify(model) == before
    assert "people" not in str(raised.value) and "Farmers" not in str(raised.value)
    outcome = tiny.apply(model, tmp_path, "memit", on_collapse="continue", **WRECKING)
    assert "collapsed" in outcome.warnings[0]
    assert outcome.facts["Calibration perplexity after ÷ before"] > 2
    assert identify(model) != before


def test_the_monitor_checks_every_few_subjects_and_at_the_end():
    model, other = tiny.model_for(), tiny.model_for(seed=1)
    text = [[0, 5, 6, 7], [0], [0, 9, 8]]
    loss = [-sum(tiny.plain_logprob(each.network, ids) for ids in text) / 5 for each in (model, other)]
    monitor = collapse.CollapseMonitor(model, text, 1e9, stop=True)
    model.network = other.network
    for index in range(12):
        monitor.written([str(index)], [1.0], last=index == 11)
    assert monitor.artifact().table["subjects"].tolist() == [0, 5, 10, 12]
    assert monitor.ratio == pytest.approx(math.exp(loss[1] - loss[0]), rel=1e-4)
