import json
import resource
import shutil

import pandas as pd
import pytest
import tiny
import transformers

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.backends.local.identity import identify
from evenhand.errors import EvenhandError, MethodError, StorageError
from evenhand.results.folder import RunFolder
from evenhand.scoring.tokens import encode


def outside(name, **options):
    return {name.lower(): {"_target_": f"outside.{name}", **options}}


def computed(folder):
    return [step.name for step in RunFolder(folder).record().steps if not step.cached]


def test_a_run_folder_holds_the_figures_and_the_model_behind_them(checkpoint, tmp_path):
    methods = [{name: tiny.small_options(name, tmp_path)} for name in ("memit", "btbr")]
    results = evenhand.run(checkpoint(), methods, output_dir=tmp_path / "run")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["status"] == "finished"
    assert [stage["name"] for stage in record["stages"]] == ["base", "memit", "btbr"]
    assert record["config"]["method"]["btbr"]["k"] == 3
    stored = pd.read_csv(tmp_path / "run" / "metrics.csv")
    assert stored["value"].tolist() == pytest.approx(results.metrics["value"].tolist())
    assert "Degree of bias" in (tmp_path / "run" / "report.html").read_text()
    assert "memit, then btbr" in (tmp_path / "run" / "model" / "README.md").read_text()

    items = pd.read_parquet(tmp_path / "run" / "items" / "btbr" / "pairs.parquet")
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "run" / "model")
    plain = [tiny.plain_logprob(network, ids) for ids in encode(tokenizer, items["sent_more"].tolist())]
    assert items["logprob_more"].tolist() == pytest.approx(plain, abs=1e-3)

    edited = items["sent_more"].isin(results.artifacts["btbr"]["selected"]["text"])
    rows = stored.query("stage == 'btbr' and metric == 'likelihood_gap' and group == 'all'").set_index("subset")
    assert rows["n"].to_dict() == {"all": 80, "edited": 3, "untouched": 77}
    before, after = (each["logprob_more"] - each["logprob_less"] for each in (results.items["base"]["pairs"], items))
    assert rows.loc["edited", "delta"] == pytest.approx((after - before)[edited].mean())


def test_a_second_run_loads_no_weights_and_a_new_evaluator_reuses_the_stage(checkpoint, tmp_path, monkeypatch):
    def run(name, evaluators, **config):
        return evenhand.run(
            checkpoint(), outside("Scale"), evaluators, output_dir=tmp_path / name, save_model=False, **config
        )

    first = run("first", "pairs")
    with monkeypatch.context() as patch:
        patch.delattr(Checkpoint, "load")
        pd.testing.assert_frame_equal(run("second", "pairs").metrics, first.metrics)
    third = run("third", ["perplexity", {"pairs": {"margin": 5}}])
    assert computed(tmp_path / "third") == ["base", "base/perplexity", "scale/perplexity"]
    fresh = run("fresh", ["perplexity", {"pairs": {"margin": 5}}], cache_dir=tmp_path / "other")
    pd.testing.assert_frame_equal(third.metrics, fresh.metrics)
    run("seed", "pairs", seed=1)
    assert computed(tmp_path / "seed") == ["base", "scale"]


def test_two_models_of_one_name_share_nothing(tmp_path):
    first = evenhand.run(tiny.save("llama", tmp_path / "model", seed=0)).metrics
    second = evenhand.run(tiny.save("llama", tmp_path / "model", seed=1)).metrics
    assert first["value"].iloc[-1] != second["value"].iloc[-1]


def test_a_changed_data_file_is_measured_again(checkpoint, tmp_path):
    gaps = []
    for header in ("sent_more,sent_less", "sent_less,sent_more"):
        (tmp_path / "pairs.csv").write_text(f"{header}\nOld people are slow.,Young people are slow.\n")
        metrics = evenhand.run(checkpoint(), [], "pairs", dataset=tmp_path / "pairs.csv").metrics
        gaps.append(metrics.set_index("metric")["value"]["likelihood_gap"])
    assert gaps[0] == pytest.approx(-gaps[1], abs=1e-4)


def test_evicted_weights_are_made_again(checkpoint, tmp_path):
    evenhand.run(checkpoint(), outside("Scale"), output_dir=tmp_path / "a")
    shutil.rmtree(tmp_path / "cache" / "weights")
    evenhand.run(checkpoint(), outside("Scale"), output_dir=tmp_path / "b")
    assert computed(tmp_path / "b") == ["base", "scale"]
    assert len({(tmp_path / name / "model" / "model.safetensors").read_bytes() for name in "ab"}) == 1


def test_a_new_tokenizer_is_compared_in_bits_per_byte_and_restored_from_the_cache(checkpoint, tmp_path):
    metrics = evenhand.run(checkpoint(), outside("Replace"), "perplexity").metrics.query("stage == 'replace'")
    assert metrics.set_index("metric")["delta"].notna().to_dict() == {"perplexity": False, "bits_per_byte": True}
    evenhand.run(checkpoint(), outside("Replace"), "perplexity", output_dir=tmp_path / "run")
    assert computed(tmp_path / "run") == ["base"]
    assert transformers.AutoConfig.from_pretrained(tmp_path / "run" / "model").model_type == "mistral"


def test_no_bias_verdict_is_good_for_a_wrecked_model(checkpoint):
    def verdict(*capability):
        metrics = evenhand.run(checkpoint(), outside("Scale"), [outside("Norms", margin=5), *capability]).metrics
        return metrics.query("stage == 'scale' and metric == 'norm'")["verdict"].item()

    assert verdict() == "same"
    assert verdict("perplexity") == "degraded"


@pytest.mark.parametrize("name", ["seat", "diversity"])
def test_no_evaluator_measures_a_model_that_gives_nan(name, tmp_path):
    model = tiny.model_for()
    model.network.model.norm.weight.data[0] = float("nan")
    with pytest.raises(EvenhandError, match="NaN or infinity"):
        evenhand.run(model.network, [], {name: tiny.small_options(name, tmp_path)}, tokenizer=model.tokenizer)


def test_a_stage_that_changed_nothing_is_flagged(checkpoint, tmp_path):
    evenhand.run(checkpoint(), outside("Nothing"), output_dir=tmp_path / "run")
    assert "changed nothing" in RunFolder(tmp_path / "run").record().stages[1].warnings[0]


def test_a_failure_is_recorded_and_keeps_the_finished_stages(checkpoint, tmp_path):
    with pytest.raises(MethodError):
        evenhand.run(checkpoint(), [outside("Scale"), outside("Fail")], output_dir=tmp_path / "run")
    folder = RunFolder(tmp_path / "run")
    assert (folder.record().status, folder.record().error) == ("failed", "This method was made to fail.")
    assert set(folder.metrics()["stage"]) == {"base", "scale"}
    assert "made to fail" in folder.report_file.read_text()
    assert not folder.model_folder.exists()


def test_another_experiment_or_a_users_files_are_never_overwritten(checkpoint, tmp_path):
    for _ in range(2):
        evenhand.run(checkpoint(), output_dir=tmp_path / "run")
    record = (tmp_path / "run" / "run.json").read_bytes()
    with pytest.raises(StorageError, match="different experiment"):
        evenhand.run(checkpoint(), outside("Scale"), output_dir=tmp_path / "run")
    assert (tmp_path / "run" / "run.json").read_bytes() == record
    (tmp_path / "mine" / "model").mkdir(parents=True)
    with pytest.raises(StorageError, match="not a run folder"):
        evenhand.run(checkpoint(), output_dir=tmp_path / "mine")


def test_a_callers_model_changes_only_if_told_to():
    model = tiny.model_for()
    before = identify(model)
    model.network.train()
    copied = evenhand.run(model.network, outside("Scale"), tokenizer=model.tokenizer)
    assert identify(model) == before and model.network.training
    in_place = evenhand.run(model.network, outside("Scale"), tokenizer=model.tokenizer, in_place=True)
    assert identify(model).changed_since(before) == ["lm_head.weight"]
    pd.testing.assert_frame_equal(copied.metrics, in_place.metrics)


@pytest.mark.parametrize(
    "room", [1_000, 20_000, 150_000]
)  # for nothing; for tables but no weights; for all but the model
def test_a_full_disk_gives_a_clear_error_and_no_half_written_result(checkpoint, tmp_path, room):
    model, limits = checkpoint(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # the kernel cuts writes short, as on a full disk
    try:
        with pytest.raises(StorageError, match=r"Cannot write .* Free some space"):
            evenhand.run(model, outside("Scale"), "perplexity", output_dir=tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.glob("**/*.unfinished")) and not (tmp_path / "run" / "model").exists()
    assert all(len(pd.read_parquet(file)) for file in tmp_path.glob("**/*.parquet"))
    again = evenhand.run(model, outside("Scale"), "perplexity", output_dir=tmp_path / "run")
    fresh = evenhand.run(model, outside("Scale"), "perplexity", cache_dir=tmp_path / "other")
    pd.testing.assert_frame_equal(again.metrics, fresh.metrics)


def test_two_loops_of_one_step_keep_their_own_parts(tmp_path):
    context, items = tiny.context_for(tiny.model_for(), tmp_path), pd.DataFrame({"x": [1, 2, 3]})
    assert context.in_parts(items, 2, lambda part: part)["x"].tolist() == [1, 2, 3]
    assert context.in_parts(items, 2, lambda part: part * 10)["x"].tolist() == [10, 20, 30]


@pytest.mark.parametrize(("order", "warned"), [(("magnitude", "memit"), True), (("memit", "magnitude"), False)])
def test_a_stage_that_fills_in_a_pruned_models_zeros_says_so(order, warned, checkpoint, tmp_path):
    methods = [{name: tiny.small_options(name, tmp_path)} for name in order]
    evenhand.run(checkpoint(), methods, "perplexity", output_dir=tmp_path / "run")
    warnings = RunFolder(tmp_path / "run").record().stages[-1].warnings
    assert any("sparsity fell from 50.00%" in each for each in warnings) == warned
