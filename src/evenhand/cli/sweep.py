"""A multirun: check every job, start those that are not done, and report on all."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from rich.console import Console

from evenhand.cli.cluster import SlurmSpec, read_cluster
from evenhand.cli.jobs import Job, check_jobs, exit_if_unavailable, numbered, purpose, shared_first
from evenhand.cli.overrides import check_options_apply, config_values, quoted, rewrite
from evenhand.cli.preview import preview
from evenhand.cli.terminal import INCOMPLETE, aligned, exit_by_gate, fail, say, show_log
from evenhand.errors import ConfigError, EvenhandError, StorageError
from evenhand.pipeline.provenance import made_with, new_record
from evenhand.pipeline.upgrade import is_before_upgrade
from evenhand.report import conclusion_of, write_comparison
from evenhand.report.comparison.terminal import sweep_table
from evenhand.report.formats import one_line
from evenhand.results.folder import RunFolder
from evenhand.results.record import ModelRecord, RunRecord, now
from evenhand.support.hashing import digest


def run_sweep(
    context: Any, task: Any, config: DictConfig, params: list[str], arguments: list[str], fetch: bool
) -> None:
    """`params` are an experiment's own overrides, and `arguments` the user's, which replace them."""
    show_log()
    parsed = OverridesParser.create(config_loader=context.config_loader).parse_overrides(rewrite(params) + arguments)
    (grid,) = BasicSweeper.split_arguments(parsed, None)
    if not grid:
        raise ConfigError("The sweep has no jobs. Check its ranges and globs.")
    configs = {tuple(each): context.config_loader.load_sweep_config(config, each) for each in grid}
    composed = [(list(overrides), _values(each)) for overrides, each in configs.items()]
    check_options_apply(arguments, [values for _, values in composed])
    cluster = read_cluster(composed[0][1]["cluster"]) if composed[0][1].get("cluster") else None
    device = ("cuda" if cluster.gpus else "cpu") if isinstance(cluster, SlurmSpec) else None
    jobs = check_jobs(composed, device)
    dry_run = jobs[0].config["dry_run"]
    if fetch and not dry_run:
        _fetch(jobs)
        return _show_fetched(check_jobs(composed, device, fetched=True))
    if not (dry_run or jobs[0].config["skip_unavailable"]):
        exit_if_unavailable(jobs, {})

    names = [_folder_name(configs[tuple(job.overrides)], number) for number, job in enumerate(jobs)]
    if len(set(names)) < len(names):
        raise ConfigError("hydra.sweep.subdir gives two jobs one folder. Put ${hydra.job.num} in it.")
    root = _sweep_folder(config, jobs, names)
    folders = [RunFolder(root / name) for name in names]
    finished = {number: _is_finished(*each) for number, each in enumerate(zip(jobs, folders, strict=True))}
    say(f"{len(jobs)} jobs in {root}, {sum(finished.values())} of them finished")
    if dry_run:
        return preview(jobs, finished)

    for job in jobs:
        if job.checkpoint and "slurm" not in config.hydra.launcher._target_.lower():
            job.checkpoint.check_device()
            if job.plan:  # a cluster's nodes may have folders that this one lacks
                job.plan.cache.check()
    todo = [number for number, done in finished.items() if not done]
    for number in todo:
        folders[number].reserve(_unstarted(jobs[number], root.name))
    started = [number for number in todo if jobs[number].plan]
    written = {number: folders[number].record_file.stat().st_mtime_ns for number in todo}
    if started:
        with read_write(config.hydra), open_dict(config.hydra):
            config.hydra.sweep.dir = str(root)
        calls = [
            [*job.overrides, f"hydra.sweep.dir={quoted(root)}", f"hydra.sweep.subdir={quoted(name)}"]
            for job, name in zip(jobs, names, strict=True)
        ]
        launcher: Any = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task, config=config
        )
        launcher.earlier = [
            [[*calls[number], f"+hydra.sweeper.steps={quoted(' '.join(steps))}"] for number, steps in wave.items()]
            for wave in shared_first(jobs, started)
        ]
        launcher.launch([calls[number] for number in started], initial_job_idx=0)
    for number in started:
        folders[number].close_unfinished(
            EvenhandError(f"The job was killed, cancelled or out of memory. Its log is under {root / '.submitit'}.")
        )
    untouched = [number for number in todo if folders[number].record_file.stat().st_mtime_ns == written[number]]
    return _conclude(jobs, folders, root, untouched)


def _values(config: DictConfig) -> dict[str, Any]:
    HydraConfig.instance().set_config(config)  # for ${hydra:...} in a user's config
    return config_values(config, sweep=True)


def _fetch(jobs: Sequence[Job]) -> None:
    """Planning has already read, and so downloaded, every job's data."""
    for checkpoint in {each.folder: each for job in jobs if job.plan for each in job.checkpoints}.values():
        checkpoint.download()
        say(f"model  {checkpoint.name_or_path}")
    for name in sorted({name for job in jobs if job.plan for name in job.plan.data.hashes}):
        say(f"data   {name}")


def _show_fetched(jobs: Sequence[Job]) -> None:
    say(f"{sum(job.plan is not None for job in jobs)} of {len(jobs)} jobs can now run with no network.")
    exit_if_unavailable(jobs, {})


def _folder_name(config: DictConfig, number: int) -> str:
    with read_write(config.hydra), open_dict(config.hydra):
        config.hydra.job.id = config.hydra.job.num = number
    HydraConfig.instance().set_config(config)
    return str(OmegaConf.select(config, "hydra.sweep.subdir"))


def _sweep_folder(config: DictConfig, jobs: Sequence[Job], names: list[str]) -> Path:
    """The folder asked for, or else one named by the jobs that holds no other experiment."""
    chosen = config.hydra.sweep.dir != "auto"
    stem = (
        f"{config.hydra.runtime.choices.get('experiment') or 'sweep'}-{digest([purpose(j.config) for j in jobs])[:8]}"
    )
    for attempt in itertools.count(1):  # the same config is another experiment once a model or a file has changed
        root = Path(config.hydra.sweep.dir if chosen else f"outputs/multirun/{stem}" + f"-{attempt}" * (attempt > 1))
        try:
            for job, name in zip(jobs, names, strict=True):
                folder = RunFolder(root / name)
                if job.plan:
                    folder.check_free(job.plan.experiment, partial(is_before_upgrade, job.plan))
                elif not folder.record_file.exists() or purpose(folder.record().config) != purpose(job.config):
                    folder.check_free("")
            break
        except StorageError:
            if chosen:
                raise
    return root.resolve()


def _is_finished(job: Job, folder: RunFolder) -> bool:
    """Whether the folder already has all that the job would leave there."""
    record = folder.earlier(job.plan.experiment if job.plan else "")
    if record is None or record.status != "finished":
        return False
    if _may_have_changed(job):
        return False
    if job.plan is None:
        return True
    alike = all(record.config.get(key) == job.config[key] for key in ("save_model", "logger", "tables"))
    alike = alike and all(record.config.get(key, False) == job.config.get(key, False) for key in ("gate", "fail_fast"))
    alike = alike and not record.logger_failed
    alike = alike and (record.experiment, record.made_with) == (job.plan.experiment, made_with(job.plan))
    return alike and folder.has_report() and folder.is_whole(record)


def _may_have_changed(job: Job) -> bool:
    """Whether it measures a served model with no stated revision. Such a model can change under one name."""
    base = job.config["model"]
    if base.get("backend"):
        return not (job.plan and job.plan.source.backend.identity())
    models = [base, *(each for each in job.config["method"].values() if "base_url" in each)]
    return bool(base.get("base_url")) and not all(each.get("revision") for each in models)


def _unstarted(job: Job, sweep: str) -> RunRecord:
    if job.plan:
        return new_record(job.plan, sweep).model_copy(update={"status": "queued"})
    model = ModelRecord(name=job.config["model"]["name"], name_or_path=job.config["model"]["name_or_path"])
    return RunRecord(
        status="missing",
        error=str(job.obstacle),
        experiment="",
        sweep=sweep,
        config=job.config,
        model=model,
        started=now(),
    )


def _conclude(jobs: Sequence[Job], folders: Sequence[RunFolder], root: Path, untouched: Sequence[int]) -> None:
    """`untouched` are the jobs that were due and wrote no record, as when the repeat of a finished job fails."""
    records = [folder.record() for folder in folders]
    for number in untouched:
        if records[number].status == "finished":
            error = "The job failed when it was repeated; see its log. The folder keeps the earlier run."
            records[number] = records[number].model_copy(update={"status": "failed", "error": error, "gate": None})
    Console().print(sweep_table([folder.path for folder in folders]))
    say()
    rows = [(f"  {folders[i].path.name}", records[i].status, job.label) for i, job in enumerate(jobs)]
    for line, folder, record in zip(aligned(rows, right=[0]), folders, records, strict=True):
        found = conclusion_of(folder) if record.status == "finished" else None
        outcome = f"  {found.verdict}" + f"  gate: {found.gate}" * bool(found.gate) if found else ""
        say(line + outcome)
        if record.status != "missing" and (detail := record.error or (found and found.harmed and one_line(found.who))):
            say(f"      {detail}")
    for reason in dict.fromkeys(record.error for record in records if record.status == "missing"):
        say(f"Missing {numbered([at for at, record in enumerate(records) if record.error == reason])}: {reason}")
    say(f"Report: {write_comparison([folder.path for folder in folders], root / 'report')}")
    if failed := sum(record.status == "failed" for record in records):
        raise EvenhandError(f"{failed} of {len(jobs)} jobs failed. The same command runs only those again.")
    exit_by_gate(records)
    if missing := sum(record.status == "missing" for record in records):
        fail(f"{missing} of {len(jobs)} jobs are missing, so the report has gaps.", INCOMPLETE)
