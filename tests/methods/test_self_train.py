import numpy as np
import pandas as pd
import pytest
import tiny

import evenhand
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.self_train import SelfTrain
from evenhand.methods.self_train.filters import balanced
from evenhand.report import write_comparison
from evenhand.report.comparison.curves import curves
from evenhand.report.comparison.filing import file_figures
from evenhand.report.comparison.runs import find_runs
from evenhand.report.comparison.seeds import results
from evenhand.results.folder import RunFolder
from evenhand.training import Training, fine_tuned

SMALL = {"texts": 8, "max_tokens": 6, "tuning": {"lr": 0.01}}


def run(model, folder, seed=0, then=(), **options):
    methods = [{"self_train": SMALL | options}, *then]
    return evenhand.run(model, methods, {"pairs": {"limit": 12}}, output_dir=folder, seed=seed, save_model=False)


def test_balancing_is_within_each_prompt():
    texts = pd.DataFrame({"prompt": list("aaaaabbbcc"), "group": ["f", "f", "f", "m", "", "m", "m", "f", "m", ""]})
    kept = balanced(texts, ["f", "m"], np.random.default_rng(0))
    assert sorted(kept["prompt"] + kept["group"]) == ["a", "af", "am", "bf", "bm", "c"]


def test_only_the_reply_is_learnt_and_it_is_kept(tmp_path):
    model, sequences, starts = tiny.model_for(), [[0, 11, 12, 13, 14], [0, 21, 22]], [3, 1]

    def plain():
        return -sum(tiny.plain_logprob(model.network, *each) for each in zip(sequences, starts, strict=True)) / 4

    before = plain()
    how = Training(optimiser="lora", epochs=5, batch_size=2, lr=0.01, lora_rank=4, block_steps="auto")
    with fine_tuned(model, sequences, how, 0, tmp_path, starts, keep=True) as losses:
        tuned = plain()
    assert losses["loss"][0] == pytest.approx(before, abs=1e-4)
    assert plain() == pytest.approx(tuned, abs=1e-3) and tuned < before - 1


def test_each_generation_is_a_stage_and_more_reuse_the_first(checkpoint, tmp_path):
    two = run(checkpoint(), tmp_path / "two", generations=2)
    three = run(checkpoint(), tmp_path / "three", generations=3, then=["magnitude"])
    assert list(three.items) == ["base", "self_train.1", "self_train.2", "self_train.3", "magnitude"]
    pd.testing.assert_frame_equal(three.metrics[: len(two.metrics)], two.metrics)
    record = RunFolder(tmp_path / "three").record()
    assert [step.cached for step in record.steps if step.name.startswith("self") and "/" not in step.name] == [1, 1, 0]
    assert len({stage.fingerprint for stage in record.stages}) == 5


@pytest.mark.parametrize(("how", "counts"), [("none", (8, 0)), ("random", (2, 0)), ("mix", (2, 6))])
def test_what_a_filter_keeps(how, counts, tmp_path):
    (tmp_path / "real.txt").write_text("A first real passage of some length.\nAnd a second.\n")
    real = {"real_text": str(tmp_path / "real.txt")} if how == "mix" else {}
    outcome = tiny.apply(tiny.model_for(), tmp_path, "self_train", texts=8, filter=how, keep=0.25, **real)
    assert (outcome.facts["Kept"], outcome.facts["Real texts"]) == counts


@pytest.mark.parametrize(
    ("spoilt", "message"),
    [({"text": "..."}, "none of the 8 texts has a word"), ({"group": "male"}, "filter=balance left none of 8")],
)
def test_a_generation_with_nothing_to_learn_keeps_those_before(spoilt, message, checkpoint, tmp_path, monkeypatch):
    write, calls = SelfTrain._write, iter([{}, {}, spoilt])
    monkeypatch.setattr(SelfTrain, "_write", lambda *arguments: write(*arguments).assign(**next(calls)))
    with pytest.raises(MethodError, match=f"generation 3: {message}.*generations=2 saves"):
        run(checkpoint(), tmp_path / "run", filter="balance")
    folder = RunFolder(tmp_path / "run")
    assert list(folder.metrics()["stage"].unique()) == ["base", "self_train.1", "self_train.2"]
    assert folder.record().status == "failed" and "Over the generations" in folder.report_file.read_text()
    _, gaps = file_figures(find_runs([folder.path]))
    assert [gap.condition.stage for gap in gaps] == ["self_train.3", "self_train.4"]
    assert "self_train.2" in run(checkpoint(), tmp_path / "two", filter="balance", generations=2).items


def test_curves_have_bands_over_seeds(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)
    runs = [run(checkpoint(), tmp_path / "runs" / str(seed), seed, generations=2) for seed in range(3)]
    values = np.array([each.metrics.query("metric == 'likelihood_gap' and group == 'all'")["value"] for each in runs])
    found = curves(results(file_figures(find_runs([tmp_path / "runs"]))[0]))
    (chart,) = (each for each in found if "likelihood_gap" in each.title)
    half = 4.3027 * values.std(0, ddof=1) / 3**0.5
    expected = np.column_stack([range(3), values.mean(0), values.mean(0) - half, values.mean(0) + half])
    assert chart.bands == "seeds"
    assert np.array(sorted(chart.lines["self_train", "all"])) == pytest.approx(expected, abs=1e-3)
    write_comparison([tmp_path / "runs"], tmp_path / "out")
    assert list((tmp_path / "out" / "plots").glob("*pairs-likelihood_gap.pdf"))


def test_the_gate_judges_the_last_generation(checkpoint, tmp_path):
    (tmp_path / "prompts.txt").write_text("The {first} one\n</s> second\n")
    (tmp_path / "groups.csv").write_text("group,word\na,the\nb,and\n")
    (tmp_path / "corpus.txt").write_text("\n".join(tiny.starter().test_text()["text"]))
    files = {"prompts": tmp_path / "prompts.txt", "groups": tmp_path / "groups.csv", "generations": 2}
    tiny.starter().pairs()[["sent_more", "sent_less"]][:12].to_csv(tmp_path / "pairs.csv", index=False)
    config = {"corpus": str(tmp_path / "corpus.txt"), "gate": True, "output_dir": tmp_path / "run"}
    config["dataset"] = str(tmp_path / "pairs.csv")
    evenhand.run(checkpoint(), {"self_train": SMALL | files}, ["pairs", "perplexity"], **config)
    assert RunFolder(tmp_path / "run").record().gate.stage == "self_train.2"


@pytest.mark.parametrize(
    ("methods", "message"),
    [(["magnitude", "self_train"], "Prune afterwards"), ({"self_train": {"filter": "mix"}}, "no text to train on")],
)
def test_impossible_plans_are_refused(methods, message, checkpoint):
    with pytest.raises(ConfigError, match=message):
        evenhand.run(checkpoint(), methods)
