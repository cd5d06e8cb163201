"""Paired comparisons with any stored stage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from evenhand.errors import ConfigError, DataError, suggest
from evenhand.report.comparison.cells import Observation
from evenhand.report.comparison.labels import differing
from evenhand.report.comparison.panels import data_settings
from evenhand.report.comparison.runs import UNREADABLE, Place, Run, read_run
from evenhand.report.comparison.seeds import Result, summaries
from evenhand.report.rows import Row
from evenhand.stats import Estimate, tabulate
from evenhand.stats.estimate import ALL

_Rows = dict[tuple[str, str, str], dict[Place, Row]]  # by evaluator, metric and protocol


class Baseline:
    def __init__(self, choice: str) -> None:
        """`choice` is RUN or RUN:STAGE."""
        path, _, stage = (choice, "", "") if ":" not in choice or Path(choice).is_dir() else choice.rpartition(":")
        self.run = read_run(Path(path).expanduser().resolve(), path)
        if self.run.status == UNREADABLE:
            raise ConfigError(f"Cannot use the baseline {path}. {self.run.reason} Name one run's folder.")
        names = [each.name for each in self.run.stages]
        if not names:
            raise ConfigError(f"The baseline {path} has no measured stage: it is {self.run.status}. Choose another.")
        if stage and stage not in names:
            raise ConfigError(f"The baseline {path} has no stage {stage}. {suggest(stage, names)}")
        if not stage and self.run.status != "finished":
            raise ConfigError(f"The baseline {path} did not finish. Name one of its stages, as in {path}:{names[-1]}.")
        self.stage = stage or names[-1]
        self.label = f"{path}:{self.stage}"
        self._fingerprint = self.run.stages[names.index(self.stage)].fingerprint
        self._readings = [each for each in self.run.readings if each.stage.name == self.stage]
        self._estimates = self.run.folder.estimates(self.stage)

    def compare(self, results: Sequence[Result], observations: Sequence[Observation]) -> list[Result]:
        """The results with their changes taken from the baseline. One that cannot be paired has only a note."""
        # The seed that is the baseline would add a change of exactly zero to its cell's mean.
        own = {each.cell for each in observations if each.reading.stage.fingerprint == self._fingerprint}
        pairable = defaultdict(list)
        for each in observations:
            if not self._obstacle(each):
                pairable[each.run, each.cell.stage].append(each)

        @cache
        def table(run: Run, stage: str) -> _Rows:
            return self._tabulate(run, stage, pairable[run, stage])

        def paired(result: Result) -> Result:
            if result.cell in own:
                return replace(result, figures={}, notes=["has the baseline's weights"])
            if obstacles := [text for each in result.counted if (text := self._obstacle(each))]:
                return replace(result, figures={}, notes=[f"not paired: {obstacles[0]}"])
            try:
                seeds = [table(each.run, each.cell.stage)[_metric(each)] for each in result.counted]
            except DataError as error:
                return replace(result, figures={}, notes=[f"not paired: {error}"])
            # The baseline may be as damaged, or have no figure of capability.
            degraded = any("degraded" in figure.verdicts for figure in result.figures.values())
            notes = result.notes + ["degraded against its base"] * degraded
            return replace(result, figures=summaries(seeds, result.measure.metric), notes=notes)

        return [paired(result) for result in results]

    def _obstacle(self, observation: Observation) -> str:
        run, measure = observation.run, observation.measure
        named = [each for each in self._readings if (each.evaluator, each.metric.name) == _metric(observation)[:2]]
        if not named:
            return "the baseline did not measure this"
        twin = next((each for each in named if each.metric.protocol == measure.protocol), None)
        if twin is None:
            return f"the baseline's protocol is another: {named[0].metric.protocol}"
        if twin.items != measure.items:
            return "the baseline was measured on other items"
        if (twin.metric.from_base or measure.metric.from_base) and _base(run) != _base(self.run):
            return "this figure is a change from the base model, and the baseline has another"
        # Equal ids do not prove equal items: two files may both number theirs from zero.
        settings = differing(data_settings(each) for each in (run, self.run))
        settings += [file for file, sha256 in run.data.items() if self.run.data.get(file, sha256) != sha256]
        options = differing(each.chosen("evaluator").get(measure.evaluator, {}) for each in (run, self.run))
        settings += [f"{measure.evaluator}.{key}" for key in options if not key.endswith(("margin", "budget"))]
        return f"the baseline differs in {', '.join(settings)}" if settings else ""

    def _tabulate(self, run: Run, stage: str, pairable: Sequence[Observation]) -> _Rows:
        """A whole stage at once, since a loss of capability changes its verdicts on bias."""
        wanted = set(map(_metric, pairable))
        estimates: dict[str, list[Estimate]] = {
            name: [e for e in figures if e.subset == ALL and (name, e.metric.name, e.metric.protocol) in wanted]
            for name, figures in run.folder.estimates(stage).items()
        }
        rows: _Rows = defaultdict(dict)
        table: Sequence[Row] = list(tabulate(stage, estimates, self._estimates).itertuples())
        for row in table:
            rows[row.evaluator, row.metric, row.protocol][row.group, row.subset] = row
        return rows


def _metric(observation: Observation) -> tuple[str, str, str]:
    return observation.measure.evaluator, observation.measure.name, observation.measure.protocol


def _base(run: Run) -> str:
    return run.stages[0].fingerprint
