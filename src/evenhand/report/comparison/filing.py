"""Files every figure under what was measured and how, so that only like figures are ever compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from evenhand.report.comparison.labels import canonical, differing, qualified, spelled
from evenhand.report.comparison.runs import Run, StoredMetric
from evenhand.report.comparison.setups import SHORT_HASH, Labelled, Setup, setups
from evenhand.report.formats import title_of
from evenhand.results.record import BASE
from evenhand.stats import Metric

LONGEST_REASON = 160


@dataclass(frozen=True)
class Condition:
    """A model, its data, and the chain of methods up to one stage."""

    setup: Setup
    chain: Labelled
    stage: str

    @property
    def label(self) -> str:
        return self.chain.label


@dataclass(frozen=True)
class MetricVariant:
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
    """What one run measured of one metric under one condition."""

    run: Run
    condition: Condition
    variant: MetricVariant
    stored: StoredMetric


@dataclass(frozen=True, eq=False)
class MissingStage:
    """A stage that a run was to measure with one evaluator, and did not."""

    run: Run
    condition: Condition
    evaluator: str
    options: str


def reasons(missing: Iterable[MissingStage]) -> list[str]:
    """A note for each way in which seeds were lost. The list of runs has the reasons whole."""
    seeds: dict[str, dict[str, None]] = defaultdict(dict)
    for each in missing:
        reason = " ".join(each.run.reason.split())
        short = reason if len(reason) <= LONGEST_REASON else reason[: LONGEST_REASON - 1] + "…"
        seeds[each.run.status + (f": {short}" if short else "")][str(each.run.seed)] = None
    return [f"seed{'s' * (len(each) > 1)} {', '.join(each)} {fate}" for fate, each in seeds.items()]


def statuses(missing: Iterable[MissingStage]) -> str:
    return ", ".join(dict.fromkeys(each.run.status for each in missing))


def file_figures(runs: Sequence[Run]) -> tuple[list[Observation], list[MissingStage]]:
    """All that the runs measured, and all that none of them delivered."""
    runs = [run for run in runs if run.record]
    filing = _Filing(runs)
    observations = [
        Observation(run, filing.condition(run, each.stage.name, each.stage.method), filing.variant(run, each), each)
        for run in runs
        for each in run.metrics
    ]
    done = {_task(each.run, each.condition, each.variant.evaluator, each.variant.options) for each in observations}
    missing = {
        _task(each.run, each.condition, each.evaluator, each.options): each
        for run in runs
        for each in filing.missing(run)
    }
    return observations, [each for task, each in missing.items() if task not in done]


def _task(run: Run, condition: Condition, evaluator: str, options: str) -> tuple[object, ...]:
    """Identify a measurement. The base is the same at every seed, so the seed counts only if the evaluator uses it."""
    seeded = condition.stage != BASE or (run.record and evaluator in run.record.seeded)
    return condition, evaluator, options, run.seed if seeded else None


class _Filing:
    """Labels conditions and metrics. It needs all the runs, since a label names only what differs between them."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.setups = setups(runs)
        self.methods, self.evaluators = _varied(runs, "method"), _varied(runs, "evaluator")
        self.item_sets: dict[tuple[object, ...], set[str]] = defaultdict(set)
        for run in runs:
            for stored in run.metrics:
                self.item_sets[self._but_for_items(run, stored)].add(stored.items)

    def condition(self, run: Run, stage: str, method: str | None) -> Condition:
        if stage == BASE:
            return Condition(self.setups[run], Labelled((), BASE), stage)
        keys, labels = [], []
        for name, options in run.chosen("method").items():
            keys.append(canonical({name: options}))
            labels.append(qualified(stage if name == method else name, spelled(options, self.methods[name])))
            if name == method:
                break
        return Condition(self.setups[run], Labelled(tuple(keys), " → ".join(labels) or stage), stage)

    def variant(self, run: Run, stored: StoredMetric) -> MetricVariant:
        evaluator, metric = stored.evaluator, stored.metric
        options = run.chosen("evaluator").get(evaluator, {})
        details = spelled(options, self.evaluators.get(evaluator, []))
        if len(self.item_sets[self._but_for_items(run, stored)]) > 1:
            details.append(f"items {stored.items[:SHORT_HASH]}")
        title = qualified(title_of(evaluator, metric.name), details)
        return MetricVariant(evaluator, metric.name, metric.protocol, canonical(options), stored.items, metric, title)

    def missing(self, run: Run) -> Iterator[MissingStage]:
        reached = {name for stage in run.stages for name in (stage.name, stage.method)}
        for name in (BASE, *((run.record and run.record.planned) or run.chosen("method"))):
            if name not in reached:
                for evaluator, options in run.chosen("evaluator").items():
                    yield MissingStage(
                        run, self.condition(run, name, name.partition(".")[0]), evaluator, canonical(options)
                    )

    def _but_for_items(self, run: Run, stored: StoredMetric) -> tuple[object, ...]:
        options = canonical(run.chosen("evaluator").get(stored.evaluator, {}))
        return self.setups[run].data, stored.evaluator, stored.metric.name, stored.metric.protocol, options


def _varied(runs: Sequence[Run], group: str) -> dict[str, list[str]]:
    uses = defaultdict(list)
    for run in runs:
        for name, options in run.chosen(group).items():
            uses[name].append(options)
    return {name: differing(each) for name, each in uses.items()}
