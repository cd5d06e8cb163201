import functools
import gc
import logging
import os
import sys
from pathlib import Path

import pytest

# Tests run side by side, and tiny models gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tolerances are those of float32 on a CPU, so a GPU is used only where this variable names it.
os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("EVENHAND_TEST_GPU", "")
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


# These files consist mostly of whole runs, sweeps or simulations. `make test-slow` runs them, and so does CI.
SLOW_FILES = (
    *("test_gallery", "test_calibration", "test_work", "test_scripts", "test_configs", "test_sweep"),
    *("test_audit_command", "test_wandb", "test_served", "test_server_replies", "test_adapters", "test_completions"),
    *("test_dry_run", "test_self_train", "test_pilot", "test_reruns", "test_implicit_bias", "test_main"),
    *("test_upgrades", "test_equalize_scores", "test_compression", "test_scores", "test_comparison_files"),
    *("test_iterated_acre", "test_chats_and_numbers", "test_equalize_decisions", "test_gate"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in SLOW_FILES and not item.get_closest_marker("real"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True, scope="module")
def frozen_imports():
    """The libraries hold millions of objects, which every collection of garbage would walk again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("EVENHAND_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the public benchmark data: set EVENHAND_DATA")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVENHAND_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a tiny random model of an architecture."""
    import tiny

    return functools.cache(lambda architecture="llama": tiny.save(architecture, tmp_path_factory.mktemp(architecture)))


@pytest.fixture
def command(checkpoint, tmp_path, monkeypatch, capsys):
    """Run the command line in this process and in an empty folder, by default on a tiny model."""
    from evenhand.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "")  # main sets it
    logger = logging.getLogger("evenhand")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments, tiny_model=True):
        model = ["model=hf", f"model.name_or_path={checkpoint()}"] if tiny_model else []
        monkeypatch.setattr(sys, "argv", ["evenhand", *map(str, arguments), *model])
        capsys.readouterr()
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run
