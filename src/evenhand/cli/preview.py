"""`dry_run=true`: the jobs with their time and memory, what their evaluators could show, downloads and disk."""

import logging
import math
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from tqdm import tqdm

from evenhand.cli.cluster import read_cluster
from evenhand.cli.jobs import Job
from evenhand.cli.limits import Hardware
from evenhand.cli.power import LEGEND, power_lines
from evenhand.cli.terminal import aligned, say, size
from evenhand.errors import NotDownloadedError
from evenhand.pipeline.cost import START_SECONDS, Cost, Estimator, StepCost
from evenhand.pipeline.pilot import after_cached_pilot
from evenhand.pipeline.settings import cache_root
from evenhand.pipeline.stages import cached_steps, count_steps
from evenhand.pipeline.subsets import Subsets, subsets_of
from evenhand.stats.estimate import HELD_OUT
from evenhand.stats.power import planned_figures
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
Estimates = Mapping[int, tuple[Hardware, Cost]]  # by the job's number


def preview(jobs: Sequence[Job], finished: Mapping[int, bool]) -> None:
    jobs = [replace(job, plan=job.plan and after_cached_pilot(job.plan)) for job in jobs]
    estimates = _estimates(jobs, finished, estimator := Estimator())
    cached = [len(cached_steps(job.plan)) if job.plan else 0 for job in jobs]
    rows = []
    for number, job in enumerate(jobs):
        state = "finished" if finished.get(number) else _state(job, cached[number])
        if job.plan and not job.plan.source.has_weights:
            state += f"; about {estimator.requests(job.plan):,} requests to the model, if none is cached"
        if number in estimates:
            state += f"; {_summary(estimates[number][1])}"
        rows.append((f"  {number}", job.label, state))
    say(*aligned(rows, right=[0]), sep="\n")
    _show_costs(estimates, len(jobs))
    warnings = _show_power(jobs, estimator)
    _show_storage(jobs, finished, cached)
    for number, (hardware, cost) in estimates.items():
        for warning in hardware.warnings(cost):
            warnings[warning].append(number)
    for warning, numbers in warnings.items():
        log.warning("%s %s", _jobs(numbers).capitalize() if len(jobs) > 1 else "This job", warning)


def _estimates(jobs: Sequence[Job], finished: Mapping[int, bool], estimator: Estimator) -> Estimates:
    found = {}
    for number, job in enumerate(progress("Estimating", jobs, unit="jobs")):
        if job.plan and job.checkpoint and not finished.get(number):
            cluster = read_cluster(job.config["cluster"]) if job.config.get("cluster") else None
            hardware = Hardware.of(job.checkpoint, cluster, job.config["model"].get("device") == "auto")
            if cost := estimator.cost(job.plan, hardware.timed):
                found[number] = hardware, cost
    return found


def _state(job: Job, cached: int) -> str:
    if job.plan:
        return f"{cached} of {count_steps(job.plan)} steps cached"
    if isinstance(job.obstacle, NotDownloadedError):
        return "needs data first; the rest of its plan is unchecked"
    return f"unavailable: {job.obstacle}"


def _summary(cost: Cost) -> str:
    amount = f"{_count(cost.tokens)} tokens" if cost.seconds is None else _duration(cost.seconds)
    both = f"{amount} and {size(cost.memory)} of {'memory' if cost.on_cpu else 'GPU memory'}"
    return f"at least {both} (not estimated: {', '.join(cost.unknown)})" if cost.unknown else f"about {both}"


def _show_costs(estimates: Estimates, jobs: int) -> None:
    costs = [cost for _, cost in estimates.values()]
    if jobs == 1 and costs:
        rows = [("step", "tokens", "time", "memory"), *(_step_row(costs[0], step) for step in costs[0].steps)]
        say("", *(f"  {line}" for line in aligned(rows)), "", sep="\n")
    elif len(costs) > 1 and all(cost.timed for cost in costs):
        say(f"In all, {'at least' if any(cost.unknown for cost in costs) else 'about'} {_duration(_total(costs))}.")
    for hardware in dict.fromkeys(hardware for hardware, _ in estimates.values()):
        if hardware.timed:
            say(f"Times are estimated for {hardware.device}, and may be out by a factor of two.")
            continue
        say(
            f"Times cannot be calibrated for {hardware.device}, which this machine lacks. "
            "Repeat the dry run on a machine that has one."
        )
        if not hardware.sizes:
            say("Its memory is not known either. To check it, name the card with cluster.gpu_type, as in a100_80gb.")


def _total(costs: Sequence[Cost]) -> float:
    """A step that several jobs share is computed once, but each job loads its model."""
    shared = {step.key: step.seconds or 0 for cost in costs for step in cost.steps[1:]}
    return sum(shared.values()) + sum(START_SECONDS + (cost.steps[0].seconds or 0) for cost in costs)


def _step_row(cost: Cost, step: StepCost) -> tuple[str, ...]:
    if step.cached or step.work is None:
        return step.name, "cached" if step.cached else "not estimated", "", ""
    tokens, time = step.work.forward + step.work.backward, "" if step.seconds is None else _duration(step.seconds)
    return step.name, _count(tokens) if tokens else "", time, size(cost.memory_of(step))


def _show_power(jobs: Sequence[Job], estimator: Estimator) -> dict[str, list[int]]:
    """Prints each distinct table once. Returns the warnings about gates, each with its jobs."""
    tables: dict[tuple[str, ...], list[int]] = defaultdict(list)
    warnings: dict[str, list[int]] = defaultdict(list)
    compared = any(job.plan and job.plan.methods for job in jobs)
    for number, plan in ((number, job.plan) for number, job in enumerate(jobs) if job.plan):
        chances = {}
        for step in plan.evaluators:
            if (rehearsal := estimator.rehearsal(step, plan.source.info)) is None:
                tables[step.name, "It cannot run without the weights, so its units are not known."].append(number)
                continue
            items = Subsets(plan.held_out).marked(rehearsal.items, step.component.text_columns)
            part = items[subsets_of(items).get(HELD_OUT, [False] * len(items))]
            apart = planned_figures(step.component.estimates(part, part)) if 0 < len(part) < len(items) else []
            tables[step.name, *power_lines(rehearsal.figures, apart, compared)].append(number)
            chances[step.name] = math.prod(each.gate_chance() for each in rehearsal.figures if each.gated)
        if plan.settings.gate and math.prod(chances.values()) < 0.5:
            weakest = min(chances, key=chances.__getitem__)
            advice = f"Give {weakest} more units, or a wider margin."
            warnings[f"would probably not pass the gate even if no figure truly changed. {advice}"].append(number)
    for (name, *lines), numbers in tables.items():
        say(f"\n{name} ({_jobs(numbers)})" if len(jobs) > 1 else f"\n{name}", *lines, sep="\n  ")
    if tables:
        say(f"\n{LEGEND}\n" if compared else "")
    return warnings


def _show_storage(jobs: Sequence[Job], finished: Mapping[int, bool], cached: Sequence[int]) -> None:
    saved = weights = 0
    for number, job in enumerate(jobs):
        if job.checkpoint and not finished.get(number):
            saved += job.checkpoint.weight_bytes() * job.config["save_model"]
            stages = len(job.plan.methods if job.plan else job.config["method"])
            weights += job.checkpoint.weight_bytes() * stages * (not job.plan or cached[number] < count_steps(job.plan))
    models = {each.name_or_path: each.download_bytes for job in jobs for each in job.checkpoints if not each.downloaded}
    files = {name for job in jobs if isinstance(job.obstacle, NotDownloadedError) for name in job.obstacle.files}
    downloads = [f"{name} ({size(count) if count else 'size unknown'})" for name, count in models.items()]
    downloads += sorted(files)
    say("To download (`evenhand fetch` with the same arguments):" if downloads else "Nothing to download.")
    for download in downloads:
        say(f"  {download}")
    cache = cache_root(jobs[0].config["cache_dir"])
    free = shutil.disk_usage(next(folder for folder in [cache, *cache.parents] if folder.exists())).free
    say(
        f"Disk: {size(sum(models.values()))} for downloaded models, {size(saved)} for saved models, and at most "
        f"{size(min(weights, jobs[0].config['cache_limit_gb'] * 1e9))} for cached weights ({size(free)} free there)."
        + " That leaves out the models whose size is unknown."
        * (not all(models.values()))
    )


def _jobs(numbers: Sequence[int]) -> str:
    """Such as `jobs 0-3, 7`."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0])]
    spans = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return f"job{'s' * (len(numbers) > 1)} {spans}"


def _count(tokens: float) -> str:
    return str(tqdm.format_sizeof(tokens)) if tokens >= 1000 else f"{tokens:.0f}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{max(seconds, 1):.0f} s"
    value, unit = (seconds / 60, "min") if seconds < 7200 else (seconds / 3600, "h")
    return f"{value:.{int(value < 10)}f} {unit}"
