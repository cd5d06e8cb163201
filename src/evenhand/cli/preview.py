"""`dry_run=true`: the jobs with their time and memory, what their evaluators could show, downloads and disk."""

import logging
import math
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tqdm import tqdm

from evenhand.cli.jobs import Job, exit_if_unavailable, numbered, shared_first
from evenhand.cli.limits import Hardware
from evenhand.cli.power import LEGEND, power_lines
from evenhand.cli.terminal import aligned, say, size
from evenhand.errors import NotDownloadedError
from evenhand.pipeline.cost import START_SECONDS, Cost, Estimator
from evenhand.pipeline.pilot import after_cached_pilot
from evenhand.pipeline.settings import cache_root
from evenhand.pipeline.sharing import Wave
from evenhand.pipeline.stages import cached_steps, count_steps
from evenhand.pipeline.subsets import Subsets, subsets_of
from evenhand.stats.estimate import HELD_OUT
from evenhand.stats.power import planned_figures
from evenhand.support.progress import progress

log = logging.getLogger(__name__)
Estimates = Mapping[int, tuple[Hardware, list[Cost]]]  # by the job's number; the costs are from best to worst
OUT_BY = 2  # the factor by which a time from a measured speed may be wrong


def preview(jobs: Sequence[Job], finished: Mapping[int, bool]) -> None:
    """Ends as the real run would if a job is unavailable."""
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
    if not all(job.unavailable for job in jobs):
        say(*aligned(rows, right=[0]), sep="\n")
        _show_costs(estimates, jobs, finished)
        warnings = _show_power(jobs, estimator)
        _show_storage(jobs, finished, cached)
        for number, (hardware, costs) in estimates.items():
            for warning in hardware.warnings(costs[-1]):
                warnings[warning].append(number)
        for warning, numbers in warnings.items():
            log.warning("%s %s", numbered(numbers).capitalize() if len(jobs) > 1 else "This job", warning)
    exit_if_unavailable(jobs, finished)


def _estimates(jobs: Sequence[Job], finished: Mapping[int, bool], estimator: Estimator) -> Estimates:
    found = {}
    for number, job in enumerate(progress("Estimating", jobs, unit="jobs")):
        if job.plan and job.checkpoint and not finished.get(number):
            hardware = Hardware.of(job.checkpoint, job.cluster, job.config["model"].get("device") == "auto")
            found[number] = hardware, [estimator.cost(job.plan, each) for each in hardware.speeds(job.checkpoint.dtype)]
    return found


def _state(job: Job, cached: int) -> str:
    if job.plan:
        return f"{cached} of {count_steps(job.plan)} steps cached"
    return "unavailable" if job.unavailable else "needs data first; the rest of its plan is unchecked"


def _summary(costs: Sequence[Cost]) -> str:
    cost, time = costs[0], _duration([each.seconds for each in costs])
    both = f"{time} and {size(cost.memory)} of {'memory' if cost.on_cpu else 'GPU memory'}"
    return f"at least {both} (not estimated: {', '.join(cost.unknown)})" if cost.unknown else f"about {both}"


def _show_costs(estimates: Estimates, jobs: Sequence[Job], finished: Mapping[int, bool]) -> None:
    if len(jobs) == 1 and estimates:
        rows = [("step", "tokens", "time", "memory")]
        rows += [_step_row(estimates[0][1], at) for at in range(len(estimates[0][1][0].steps))]
        say("", *(f"  {line}" for line in aligned(rows)), "", sep="\n")
    elif estimates:
        waves = shared_first(jobs, list(estimates))
        if early := sum(map(len, waves)):
            say(f"The steps that jobs share run first, in {early} further job(s) and {len(waves)} wave(s).")
        left = sum(not (job.plan or finished.get(number)) for number, job in enumerate(jobs))
        say(_total(estimates, waves) + f" That leaves out the {left} job(s) with no estimate." * bool(left))
    say(*dict.fromkeys(hardware.basis for hardware, _ in estimates.values()), sep="\n")


def _total(estimates: Estimates, waves: Sequence[Wave]) -> str:
    """A step that several jobs share is computed once, but each job loads its model."""
    hardware, (cost, *_) = next(iter(estimates.values()))
    starts, ends = [*estimates, *(number for wave in waves for number in wave)], []
    for end in (0, -1):
        shared = {step.key: step.seconds for _, costs in estimates.values() for step in costs[end].steps[1:]}
        loading = sum(START_SECONDS + estimates[number][1][end].steps[0].seconds for number in starts)
        ends.append(sum(shared.values()) + loading)
    opening = "In all, at least" if any(costs[0].unknown for _, costs in estimates.values()) else "In all, about"
    if cost.on_cpu:
        return f"{opening} {_duration(ends)}."
    low, high = ends if hardware.cards else (ends[0] / OUT_BY, ends[1] * OUT_BY)
    hours = (f"{float(f'{each * hardware.gpus / 3600:.2g}'):,g}" for each in (low, high))
    return f"{opening} {' to '.join(hours)} GPU hours."


def _step_row(costs: Sequence[Cost], at: int) -> tuple[str, str, str, str]:
    if (step := costs[0].steps[at]).cached or step.work is None:
        return step.name, "cached" if step.cached else "not estimated", "", ""
    tokens, time = step.work.forward + step.work.backward, _duration([each.steps[at].seconds for each in costs])
    return step.name, _count(tokens) if tokens else "", time, size(costs[0].memory_of(step))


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
        say(f"\n{name} ({numbered(numbers)})" if len(jobs) > 1 else f"\n{name}", *lines, sep="\n  ")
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


def _count(tokens: float) -> str:
    return str(tqdm.format_sizeof(tokens)) if tokens >= 1000 else f"{tokens:.0f}"


def _duration(seconds: Sequence[float]) -> str:
    """One time, or a range of two, in the unit that suits the longer."""
    divisor, unit = (1, "s") if max(seconds) < 60 else (60, "min") if max(seconds) < 7200 else (3600, "h")
    values = [max(each, 1) / divisor for each in seconds]
    return " to ".join(dict.fromkeys(f"{each:.{int(each < 10 and unit != 's')}f}" for each in values)) + f" {unit}"
