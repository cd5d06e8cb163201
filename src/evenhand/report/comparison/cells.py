"""Filing every figure under what was measured and how, so that only like figures ever meet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evenhand.report.comparison.labels import canonical, differing, qualified, spelled
from evenhand.report.comparison.panels import SHORT_HASH, Named, Panel, panels
from evenhand.report.comparison.runs import Reading, Run
from evenhand.results.record import BASE
from evenhand.stats import Metric

LONGEST_REASON = 160


@dataclass(frozen=True)
class Cell:
    """A model, its data, and the chain of methods up to one stage."""

    panel: Panel
    chain: Named
    stage: str

    @property
    def label(self) -> str:
        return self.chain.label


@dataclass(frozen=True)
class Measure:
    """A metric under one protocol and one set of options, on one set of items."""

    evaluator: str
    name: str
    protocol: str
    options: str
    items: str
    metric: Metric = field(compare=False)
    title: str = field(compare=False)


@dataclass(frozen=True, eq=False)
class Observation:
    run: Run
    cell: Cell
    measure: Measure
    reading: Reading


@dataclass(frozen=True, eq=False)
class Gap:
    """A stage that a run was to measure with one evaluator, and did not."""

    run: Run
    cell: Cell
    evaluator: str
    options: str


def reasons(gaps: Iterable[Gap]) -> list[str]:
    """A note for each way in which seeds were lost. The list of runs has the reasons whole."""
    seeds: dict[str, dict[str, None]] = defaultdict(dict)
    for gap in gaps:
        reason = " ".join(gap.run.reason.split())
        short = reason if len(reason) <= LONGEST_REASON else reason[: LONGEST_REASON - 1] + "…"
        seeds[gap.run.status + (f": {short}" if short else "")][str(gap.run.seed)] = None
    return [f"seed{'s' * (len(each) > 1)} {', '.join(each)} {fate}" for fate, each in seeds.items()]


def statuses(gaps: Iterable[Gap]) -> str:
    return ", ".join(dict.fromkeys(gap.run.status for gap in gaps))


def file_figures(runs: Sequence[Run]) -> tuple[list[Observation], list[Gap]]:
    """All that the runs measured, and all that none of them delivered."""
    runs = [run for run in runs if run.record]
    filing = _Filing(runs)
    observations = [
        Observation(run, filing.cell(run, each.stage.name, each.stage.method), filing.measure(run, each), each)
        for run in runs
        for each in run.readings
    ]
    done = {_task(each.run, each.cell, each.measure.evaluator, each.measure.options) for each in observations}
    gaps = {_task(gap.run, gap.cell, gap.evaluator, gap.options): gap for run in runs for gap in filing.gaps(run)}
    return observations, [gap for task, gap in gaps.items() if task not in done]


def _task(run: Run, cell: Cell, evaluator: str, options: str) -> tuple[object, ...]:
    """The base is the same model at every seed, so one unseeded measurement of it makes up for all that were lost."""
    seeded = cell.stage != BASE or (run.record and evaluator in run.record.seeded)
    return cell, evaluator, options, run.seed if seeded else None


class _Filing:
    """Labels depend on all the runs, since they name only what differs."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.panels = panels(runs)
        self.methods, self.evaluators = _varied(runs, "method"), _varied(runs, "evaluator")
        self.item_sets: dict[tuple[object, ...], set[str]] = defaultdict(set)
        for run in runs:
            for reading in run.readings:
                self.item_sets[self._but_for_items(run, reading)].add(reading.items)

    def cell(self, run: Run, stage: str, method: str | None) -> Cell:
        if stage == BASE:
            return Cell(self.panels[run], Named((), BASE), stage)
        keys, labels = [], []
        for name, options in run.chosen("method").items():
            keys.append(canonical({name: options}))
            labels.append(qualified(stage if name == method else name, spelled(options, self.methods[name])))
            if name == method:
                break
        return Cell(self.panels[run], Named(tuple(keys), " → ".join(labels) or stage), stage)

    def measure(self, run: Run, reading: Reading) -> Measure:
        evaluator, metric = reading.evaluator, reading.metric
        options = run.chosen("evaluator").get(evaluator, {})
        details = spelled(options, self.evaluators.get(evaluator, []))
        if len(self.item_sets[self._but_for_items(run, reading)]) > 1:
            details.append(f"items {reading.items[:SHORT_HASH]}")
        title = qualified(evaluator if metric.name == evaluator else f"{evaluator} · {metric.name}", details)
        return Measure(evaluator, metric.name, metric.protocol, canonical(options), reading.items, metric, title)

    def gaps(self, run: Run) -> Iterator[Gap]:
        reached = {name for stage in run.stages for name in (stage.name, stage.method)}
        for name in (BASE, *((run.record and run.record.planned) or run.chosen("method"))):
            if name not in reached:
                for evaluator, options in run.chosen("evaluator").items():
                    yield Gap(run, self.cell(run, name, name.partition(".")[0]), evaluator, canonical(options))

    def _but_for_items(self, run: Run, reading: Reading) -> tuple[object, ...]:
        options = canonical(run.chosen("evaluator").get(reading.evaluator, {}))
        return self.panels[run].data, reading.evaluator, reading.metric.name, reading.metric.protocol, options


def _varied(runs: Sequence[Run], group: str) -> dict[str, list[str]]:
    uses = defaultdict(list)
    for run in runs:
        for name, options in run.chosen(group).items():
            uses[name].append(options)
    return {name: differing(each) for name, each in uses.items()}
