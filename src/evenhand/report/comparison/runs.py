"""Finding run folders, and reading from each what a comparison needs."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from evenhand.errors import EvenhandError, StorageError
from evenhand.report.comparison.labels import flatten
from evenhand.report.rows import Row, Slice
from evenhand.results.folder import RunFolder
from evenhand.results.migration import in_todays_options
from evenhand.results.record import RunRecord, StageRecord
from evenhand.stats import Estimate, Metric
from evenhand.stats.estimate import ALL, Estimates
from evenhand.support.hashing import digest

UNREADABLE = "unreadable"


@dataclass(frozen=True, eq=False)
class StoredMetric:
    """One metric of one evaluator at one stage of one run."""

    stage: StageRecord
    evaluator: str
    metric: Metric
    items: str  # hash of each group's unit ids
    rows: dict[Slice, Row]


@dataclass(frozen=True, eq=False)
class Run:
    folder: RunFolder
    name: str
    status: str
    reason: str = ""
    record: RunRecord | None = None
    metrics: list[StoredMetric] = field(default_factory=list)

    @cached_property
    def config(self) -> dict[str, Any]:
        return in_todays_options(self.record.config) if self.record else {}

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted key."""
        return flatten({key: value for key, value in self.config.items() if key != "tables"})

    @property
    def seed(self) -> Any:
        return self.config.get("seed")

    @property
    def conclusion(self) -> str:
        """The opening sentences of the run's conclusion, if it stored one."""
        stored = self.record.conclusion if self.record and self.status == "finished" else None
        return stored.what if stored else ""

    @property
    def data(self) -> dict[str, str]:
        return self.record.data if self.record else {}

    @property
    def stages(self) -> list[StageRecord]:
        return self.record.stages if self.record and self.status != UNREADABLE else []

    def chosen(self, group: str) -> dict[str, dict[str, Any]]:
        """The options of each method or evaluator. An entry without `_target_` was not part of the run."""
        return {name: entry for name, entry in (self.config.get(group) or {}).items() if "_target_" in entry}


def find_runs(folders: Iterable[Path]) -> list[Run]:
    """Every run in or below the folders, once, however many names or links lead to it."""
    seen: set[Path] = set()
    found = []
    for top in folders:
        for here, below, files in os.walk(top, followlinks=True):
            folder = RunFolder(Path(here).resolve())
            if folder.path in seen:
                below.clear()
            elif folder.record_file.name in files:
                found.append(folder.path)
            seen.add(folder.path)
    if not found:
        return []
    root = os.path.commonpath([path.parent for path in found])
    found.sort(key=lambda path: [part.zfill(12) if part.isdigit() else part for part in path.parts])
    return [read_run(path, path.relative_to(root).as_posix()) for path in found]


def read_run(path: Path, name: str) -> Run:
    folder = RunFolder(path)
    try:
        record = folder.record()
    except StorageError as error:
        return Run(folder, name, UNREADABLE, str(error))
    try:
        metrics = _metrics(folder, record)
    except (OSError, ValueError, KeyError, EvenhandError) as error:
        reason = f"Its stored figures are missing or damaged ({type(error).__name__}). Run it again."
        return Run(folder, name, UNREADABLE, reason, record)
    return Run(folder, name, record.status, record.error or "", record, metrics)


def _metrics(folder: RunFolder, record: RunRecord) -> list[StoredMetric]:
    """Read the stages that the record lists. A run that started again may still hold the files of later ones."""
    if not record.stages:
        return []
    rows = {
        (row.stage, row.evaluator, row.metric, row.protocol, row.group, row.subset): row
        for row in folder.metrics().itertuples()
    }
    metrics = []
    for stage in record.stages:
        for (evaluator, name, protocol), estimates in _by_metric(folder.estimates(stage.name)).items():
            places = [Slice(each.group, each.subset) for each in estimates]
            own = {place: rows[stage.name, evaluator, name, protocol, *place] for place in places}
            units = {each.group: sorted(each.units.tolist()) for each in estimates if each.subset == ALL}
            metrics.append(StoredMetric(stage, evaluator, estimates[0].metric_with_limits, digest(units), own))
    return metrics


def _by_metric(estimates: Estimates) -> dict[tuple[str, str, str], list[Estimate]]:
    grouped = defaultdict(list)
    for evaluator, figures in estimates.items():
        for each in figures:
            grouped[evaluator, each.metric.name, each.metric.protocol].append(each)
    return grouped
