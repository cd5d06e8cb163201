"""Paired comparisons with any stored stage."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from evenhand.errors import ConfigError, DataError, suggest
from evenhand.report.comparison.filing import Observation
from evenhand.report.comparison.labels import differing
from evenhand.report.comparison.runs import UNREADABLE, Run, read_run
from evenhand.report.comparison.seeds import Result, summaries
from evenhand.report.comparison.setups import data_settings
from evenhand.report.rows import Row, Slice
from evenhand.stats import Estimate, tabulate
from evenhand.stats.estimate import ALL

_Rows = dict[tuple[str, str, str], dict[Slice, Row]]  # by evaluator, metric and protocol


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
        self._metrics = [each for each in self.run.metrics if each.stage.name == self.stage]
        self._estimates = self.run.folder.estimates(self.stage)

    def compare(self, results: Sequence[Result], observations: Sequence[Observation]) -> list[Result]:
        """The results with their changes taken from the baseline. One that cannot be paired has only a note."""
        # The seed that is the baseline would add a change of exactly zero to its condition's mean.
        own = {each.condition for each in observations if each.stored.stage.fingerprint == self._fingerprint}
        pairable = defaultdict(list)
        for each in observations:
            if not self._obstacle(each):
                pairable[each.run, each.condition.stage].append(each)

        @cache
        def table(run: Run, stage: str) -> _Rows:
            return self._tabulate(run, stage, pairable[run, stage])

        def paired(result: Result) -> Result:
            if result.condition in own:
                return replace(result, rows={}, notes=["has the baseline's weights"])
            if obstacles := [text for each in result.counted if (text := self._obstacle(each))]:
                return replace(result, rows={}, notes=[f"not paired: {obstacles[0]}"])
            try:
                seeds = [table(each.run, each.condition.stage)[_metric(each)] for each in result.counted]
            except DataError as error:
                return replace(result, rows={}, notes=[f"not paired: {error}"])
            # The baseline may be as damaged, or have no figure of capability.
            degraded = any("degraded" in figure.verdicts for figure in result.rows.values())
            notes = result.notes + ["degraded against its base"] * degraded
            return replace(result, rows=summaries(seeds, result.variant.metric), notes=notes)

        return [paired(result) for result in results]

    def _obstacle(self, observation: Observation) -> str:
        run, variant = observation.run, observation.variant
        named = [each for each in self._metrics if (each.evaluator, each.metric.name) == _metric(observation)[:2]]
        if not named:
            return "the baseline did not measure this"
        twin = next((each for each in named if each.metric.protocol == variant.protocol), None)
        if twin is None:
            return f"the baseline's protocol is another: {named[0].metric.protocol}"
        if twin.items != variant.items:
            return "the baseline was measured on other items"
        if (twin.metric.from_base or variant.metric.from_base) and _base(run) != _base(self.run):
            return "this figure is a change from the base model, and the baseline has another"
        # Equal ids do not prove equal items: two files may both number theirs from zero.
        settings = differing(data_settings(each) for each in (run, self.run))
        settings += [file for file, sha256 in run.data.items() if self.run.data.get(file, sha256) != sha256]
        options = differing(each.chosen("evaluator").get(variant.evaluator, {}) for each in (run, self.run))
        settings += [f"{variant.evaluator}.{key}" for key in options if not key.endswith(("margin", "budget"))]
        return f"the baseline differs in {', '.join(settings)}" if settings else ""

    def _tabulate(self, run: Run, stage: str, pairable: Sequence[Observation]) -> _Rows:
        """Compare a whole stage at once, since a loss of capability changes its verdicts on bias."""
        wanted = set(map(_metric, pairable))
        estimates: dict[str, list[Estimate]] = {
            name: [e for e in figures if e.subset == ALL and (name, e.metric.name, e.metric.protocol) in wanted]
            for name, figures in run.folder.estimates(stage).items()
        }
        rows: _Rows = defaultdict(dict)
        table: Sequence[Row] = list(tabulate(stage, estimates, self._estimates).itertuples())
        for row in table:
            rows[row.evaluator, row.metric, row.protocol][Slice(row.group, row.subset)] = row
        return rows


def _metric(observation: Observation) -> tuple[str, str, str]:
    return observation.variant.evaluator, observation.variant.name, observation.variant.protocol


def _base(run: Run) -> str:
    return run.stages[0].fingerprint
