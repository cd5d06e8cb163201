"""One Hydra job: from its config to a run folder and the closing words."""

import gc
import logging
import traceback
from collections.abc import Sequence
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from rich.console import Console

from evenhand.cli.allocation import check_gpu
from evenhand.cli.interrupt import loading_libraries
from evenhand.cli.overrides import as_typed, check_options_apply, config_values
from evenhand.cli.terminal import exit_by_gate, fail, say, show_log
from evenhand.errors import ConfigError, EvenhandError, StorageError
from evenhand.pipeline.repeat import Repeat
from evenhand.report import closing_lines, closing_table, conclusion_of
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE

log = logging.getLogger(__name__)
WIDEST = 120


def run_job(config: DictConfig) -> None:
    show_log()
    hydra = HydraConfig.get()
    folder = RunFolder(Path(hydra.runtime.output_dir))
    with chdir(hydra.runtime.cwd):  # a worker may start elsewhere, and paths are relative to where the user was
        if steps := hydra.sweeper.get("steps"):
            _compute_shared(config_values(config, sweep=True), steps.split())
        elif hydra.mode == RunMode.MULTIRUN:
            _run_in_sweep(config_values(config, sweep=True), folder, Path(hydra.sweep.dir).name)
        else:
            values = config_values(config, sweep=False)
            if config.get("save_model") == "auto" and not values["method"]:
                values["save_model"] = False  # it would be a copy of the model that was given
            _run_alone(values, folder, list(hydra.overrides.task))


def _run_alone(values: dict[str, Any], folder: RunFolder, overrides: list[str]) -> None:
    try:
        check_options_apply(overrides, [values])
        if values.get("dry_run") is True:
            from evenhand.cli.jobs import check_jobs
            from evenhand.cli.preview import preview  # imports torch

            preview(check_jobs([(overrides, values)]), {})
        else:
            _run(values, folder, None, overrides)
            exit_by_gate([folder.record()])
    except EvenhandError as error:
        fail(str(error))  # before Hydra adds a line of its own
    finally:
        with suppress(OSError):
            folder.path.rmdir()  # Hydra made it; a refused run leaves it empty


def _run_in_sweep(values: dict[str, Any], folder: RunFolder, sweep: str) -> None:
    gc.collect()  # the model of an earlier job in this process
    log.info("Job %s", folder.path.name)
    try:
        return _run(values, folder, sweep)
    except Exception as error:
        log.error("The job failed: %s", error if isinstance(error, EvenhandError) else traceback.format_exc())
        with suppress(StorageError):
            folder.close_unfinished(error)
    # Hydra keeps the exception until the sweep ends, and the traceback of the first would keep the model.
    raise EvenhandError(f"The job in {folder.path} failed.")


def _compute_shared(values: dict[str, Any], steps: list[str]) -> None:
    """If this fails, the jobs that need these steps meet the same error, and record it in their folders."""
    from evenhand.pipeline.plan import make_plan
    from evenhand.pipeline.runner import compute_steps

    log.info("Shared steps: %s", ", ".join(steps))
    try:
        check_gpu(values)
        compute_steps(make_plan(values), steps)
    except Exception as error:
        log.error("They failed: %s", error if isinstance(error, EvenhandError) else traceback.format_exc())
        raise


def _arguments() -> list[str]:
    """The arguments that would run this job alone, in a new folder."""
    hydra = HydraConfig.get()
    folders = [each.path for each in hydra.runtime.config_sources if each.provider == "command-line"]
    return [*map(as_typed, hydra.overrides.task), *(f"--config-dir={each}" for each in folders)]


def _run(values: dict[str, Any], folder: RunFolder, sweep: str | None, overrides: Sequence[str] = ()) -> None:
    check_gpu(values)
    repeat = Repeat(values, arguments=_arguments())
    if not repeat.from_cache(folder, sweep):
        with loading_libraries():
            from evenhand.pipeline.plan import make_plan
            from evenhand.pipeline.runner import execute

            plan = make_plan(values)
        for name in plan.settings.left_out or ():
            if any(each.lstrip("+").startswith(f"evaluator.{name}.") for each in overrides):
                raise ConfigError(f"You set options of {name}, which cannot run. Correct them, or remove them.")
        for warning in plan.warnings:
            log.warning(warning)
        execute(plan, folder, sweep, arguments=repeat.arguments)
        repeat.keep(plan, folder)
    record, console = folder.record(), Console()
    if values.get("show_table"):
        console.print(closing_table(folder.metrics(), folder.estimates(BASE)))
    for warning in record.all_warnings:
        if warning not in record.warnings:  # those were shown before the run
            log.warning(warning)
    console.print(closing_lines(conclusion_of(folder), min(console.width, WIDEST)), soft_wrap=True)
    say(f"Report: {folder.report_file}")
    if values["save_model"] and folder.model_folder.exists():
        say(f"Checkpoint: {folder.model_folder}")
