"""One Hydra job: from its config to a run folder and the closing table."""

import logging
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import transformers
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from rich.console import Console

from evenhand.cli.overrides import check_options_apply
from evenhand.cli.terminal import show_log
from evenhand.plan import make_plan
from evenhand.report import closing_table
from evenhand.results.folder import RunFolder
from evenhand.runner import execute

log = logging.getLogger(__name__)


def run_job(config: DictConfig) -> None:
    show_log()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    hydra = HydraConfig.get()
    sweep = hydra.mode == RunMode.MULTIRUN
    folder = RunFolder(Path(hydra.runtime.output_dir))
    values: Any = OmegaConf.to_container(config, resolve=True)
    if values["save_model"] == "auto":
        values["save_model"] = not sweep
    with chdir(hydra.runtime.cwd):
        try:
            if not sweep:
                check_options_apply(hydra.overrides.task, [values])
            plan = make_plan(values)
            for warning in plan.warnings:
                log.warning(warning)
            execute(plan, folder)
        finally:
            with suppress(OSError):
                folder.path.rmdir()  # Hydra made it; a refused run leaves it empty
    for stage in folder.record().stages:
        for warning in stage.warnings:
            log.warning("%s: %s", stage.name, warning)
    Console().print(closing_table(folder.metrics()))
    print(f"Report: {folder.report_file}")
