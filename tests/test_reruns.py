"""What a second run may reuse, and what it must leave alone."""

import importlib
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import tiny
from test_runner import computed, outside

import evenhand
from evenhand.backends.local import Checkpoint
from evenhand.errors import MethodError, StorageError
from evenhand.results.folder import RunFolder
from evenhand.support.hashing import derive_seed

NORMS = outside("Norms")


@pytest.fixture
def no_reports(monkeypatch):
    monkeypatch.setattr("evenhand.pipeline.runner.write_report", lambda _: None)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def stop(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("where", ["evenhand.backends.local.Checkpoint.load", "evenhand.models.Model.save"])
def test_an_interrupted_repeat_leaves_a_finished_run_as_it_was(where, checkpoint, tmp_path, monkeypatch, no_reports):
    def run(methods):
        return evenhand.run(checkpoint(), methods, NORMS, output_dir=tmp_path / "run")

    run(outside("Scale"))
    (tmp_path / "run" / "model" / "notes.txt").write_text("mine")
    before = contents(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(where, stop)
        run(outside("Scale"))
    assert contents(tmp_path / "run") == before
    with pytest.raises(StorageError, match="different experiment"):
        run([])
    run(outside("Scale"))
    assert contents(tmp_path / "run").keys() == before.keys() and computed(tmp_path / "run") == ["base"]


def test_an_interrupted_repeat_of_a_failed_run_keeps_its_stages(checkpoint, tmp_path, monkeypatch, no_reports):
    for error in (MethodError, KeyboardInterrupt):
        with pytest.raises(error):
            evenhand.run(checkpoint(), outside("Fail"), NORMS, output_dir=tmp_path / "run")
        monkeypatch.setattr(Checkpoint, "load", stop)
    assert [stage.name for stage in RunFolder(tmp_path / "run").record().stages] == ["base"]


def test_old_weights_never_pair_with_a_new_outcome(checkpoint, tmp_path, monkeypatch, no_reports):
    def run(name):
        evenhand.run(checkpoint(), outside("Scale"), NORMS, output_dir=tmp_path / name)

    run("first")
    shutil.rmtree(tmp_path / "cache" / "stages")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("evenhand.pipeline.weight_stages.save_changes", stop)  # after the new outcome is stored
        run("killed")
    run("again")
    assert computed(tmp_path / "again") == ["base", "scale"]


def test_another_precision_of_the_same_files_is_measured_again(checkpoint):
    def norms(dtype):
        model = {"name_or_path": checkpoint(), "dtype": dtype}
        return evenhand.run(model, [], NORMS, save_model=False).items["base"]["norms"]["norm"].tolist()

    full, half = norms("float32"), norms("bfloat16")
    assert half != full and half == pytest.approx(full, rel=0.02)


def test_a_run_without_checksums_is_checked_by_reading_it(tmp_path):
    folder = RunFolder(shutil.copytree(Path(__file__).parent / "results" / "stored" / "format-1", tmp_path / "run"))
    assert folder.is_whole(folder.record())
    (folder.path / "items" / "base" / "pairs.parquet").write_bytes(b"")
    assert not folder.is_whole(folder.record())


def test_a_damaged_part_is_done_again_and_a_whole_one_repeats_its_warnings(tmp_path, caplog):
    model, items, done = tiny.model_for(), pd.DataFrame({"x": [1, 2, 3]}), []

    def work(part):
        done.append(part["x"].item())
        logging.getLogger("evenhand.anywhere").warning("About %d.", done[-1])
        return part * 10

    tiny.context_for(model, tmp_path).in_parts(items, 1, work)
    sorted((tmp_path / "scratch").glob("part-*"))[1].write_bytes(b"")
    caplog.clear()
    assert tiny.context_for(model, tmp_path).in_parts(items, 1, work)["x"].tolist() == [10, 20, 30]
    assert done == [1, 2, 3, 2]
    assert [each for each in caplog.messages if "About" in each] == ["About 1.", "About 2.", "About 3."]


OWN_METHOD = """
from evenhand.component import Outcome
from evenhand.options import options
from outside import Nothing

@options
class Mine(Nothing):
    def apply(self, model, inputs, context):
        from own_numbers import FACTOR

        model.network.lm_head.weight.data *= FACTOR * {}
        return Outcome()
"""


def ratio(model, method, **config):
    items = evenhand.run(model, method, NORMS, **config).items
    return (items["mine"]["norms"]["norm"] / items["base"]["norms"]["norm"]).mean()


def test_an_edit_of_ones_own_code_is_measured_again(checkpoint, tmp_path, monkeypatch, no_reports):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edited(own, imported, load=True):
        (tmp_path / "own_method.py").write_text(OWN_METHOD.format(own))
        (tmp_path / "own_numbers.py").write_text(f"FACTOR = {imported}")
        importlib.invalidate_caches()
        for name in ("own_method", "own_numbers") if load else ():
            sys.modules.pop(name, None)
        return ratio(checkpoint(), {"mine": {"_target_": "own_method.Mine"}}, output_dir=tmp_path / "run")

    assert [edited(2, 1), edited(3, 1), edited(3, 2)] == pytest.approx([2, 3, 6])
    assert [edited(5, 2, load=False), edited(5, 2)] == pytest.approx([6, 10])
    assert edited(5, 2) == pytest.approx(10) and computed(tmp_path / "run") == ["base"]


def test_a_class_with_no_file_is_measured_again_when_it_is_redefined(checkpoint):
    def cell(factor):
        source = OWN_METHOD.replace("from own_numbers import FACTOR", "").format(1)
        exec(source, names := {"__name__": "__main__", "FACTOR": factor})
        return names["Mine"]()

    assert [ratio(checkpoint(), cell(factor)) for factor in (2, 3)] == pytest.approx([2, 3])


def test_the_hash_of_a_source_is_alike_in_every_process(tmp_path):
    (tmp_path / "own.py").write_text("WORDS = set('abcdef')\nclass A:\n  def f(self): return WORDS, 1 in {'x', 'y'}")
    program = "import own; from evenhand.results.sources import source_of; print(source_of(own.A))"
    assert len({subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) for _ in range(2)}) == 1


def test_a_new_library_measures_again_in_the_same_folder(checkpoint, tmp_path, monkeypatch, no_reports):
    for _ in range(2):
        evenhand.run(checkpoint(), [], NORMS, output_dir=tmp_path / "run", save_model=False)
        assert computed(tmp_path / "run") == ["base", "base/norms"]
        monkeypatch.setattr("evenhand.results.sources.library_versions", lambda: "newer")


def test_one_class_twice_in_a_chain_draws_other_numbers(checkpoint, tmp_path, no_reports):
    methods = {name: {"_target_": "outside.Draw"} for name in ("first", "second")}
    evenhand.run(checkpoint(), methods, NORMS, output_dir=tmp_path / "run", seed=3)
    _, first, second = (stage.facts for stage in RunFolder(tmp_path / "run").record().stages)
    assert first["seed"] == derive_seed(3, "Draw") and first["drawn"] != second["drawn"]


def test_a_run_with_no_method_keeps_the_cache_within_its_limit(checkpoint, tmp_path):
    evenhand.run(checkpoint(), [], NORMS, cache_limit_gb=1e-9)
    assert not list((tmp_path / "cache").glob("*/*/manifest.json"))


def test_an_unusable_cache_is_found_before_weights_load(checkpoint, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.delattr(Checkpoint, "load")
    with pytest.raises(StorageError, match="Set cache_dir"):
        evenhand.run(checkpoint(), [], NORMS, cache_dir=tmp_path / "file")


def test_every_warning_reaches_the_record_and_the_report_also_from_the_cache(checkpoint, tmp_path, monkeypatch):
    load = Checkpoint.load

    def warn_and_load(self):
        logging.getLogger("evenhand.models").warning("Said while loading.")
        return load(self)

    monkeypatch.setattr(Checkpoint, "load", warn_and_load)
    for name in ("first", "second"):
        folder = RunFolder(tmp_path / name)
        evenhand.run(checkpoint(), outside("Warn"), outside("WarningNorms"), output_dir=folder.path, save_model=False)
        assert folder.record().warnings == ["Said while planning."]
        assert [stage.warnings for stage in folder.record().stages] == [
            ["Said while loading.", "Said while measuring."],
            ["Said by the method.", "Said while measuring."],
        ]
        assert folder.report_file.read_text().count("Said ") == 4
    assert computed(tmp_path / "second") == []
