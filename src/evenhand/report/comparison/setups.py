"""Which runs began with the same model and the same data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evenhand.report.comparison.labels import canonical, differing, qualified, slug, spelled
from evenhand.report.comparison.runs import Run
from evenhand.results.record import OPERATIONAL

SHORT_HASH = 8
_NOT_DATA = {"model", "method", "evaluator", "seed", "tables", *OPERATIONAL}


@dataclass(frozen=True)
class Labelled:
    """A key with a label for readers. Only the keys are compared."""

    key: tuple[str, ...]
    label: str = field(compare=False)


@dataclass(frozen=True)
class Setup:
    """A base model and its data. A report has one part for each setup."""

    model: Labelled
    data: Labelled
    unread: bool = field(compare=False)  # none of its runs read the dataset

    @property
    def name(self) -> str:
        """The name with which its files start."""
        return slug(f"{self.model.label} {self.data.label}")

    @property
    def data_label(self) -> str:
        return self.data.label + ", not read" * self.unread

    @property
    def label(self) -> str:
        return f"{self.model.label} · {self.data_label}"


def setups(runs: Sequence[Run]) -> dict[Run, Setup]:
    models, data = _models(runs), _data(runs)
    read = {(models[run], data[run]) for run in runs if run.record and run.record.dataset_used}
    return {run: Setup(models[run], data[run], (models[run], data[run]) not in read) for run in runs}


def data_settings(run: Run) -> dict[str, Any]:
    """The dataset, the corpus, and any other setting that is not known to be harmless."""
    return {key: value for key, value in run.config.items() if key not in _NOT_DATA}


def _models(runs: Sequence[Run]) -> dict[Run, Labelled]:
    by_name: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    loaded: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        loaded[_asked(run)].update(stage.fingerprint for stage in run.stages[:1])
    for run in runs:
        # A run that never loaded its model joins those that asked for the same one, if they all got the same.
        weights = {run.stages[0].fingerprint} if run.stages else loaded[_asked(run)]
        by_name[_model_name(run)][next(iter(weights)) if len(weights) == 1 else f"?{_asked(run)}"].append(run)
    models: dict[Run, Labelled] = {}
    for name, variants in by_name.items():
        keys = differing(_model_options(members[0]) for members in variants.values())
        for fingerprint, members in variants.items():
            details = spelled(_model_options(members[0]), keys)
            if len(variants) > 1:
                details.append("not loaded" if fingerprint.startswith("?") else f"weights {fingerprint[:SHORT_HASH]}")
            models |= dict.fromkeys(members, Labelled((name, fingerprint), qualified(name, details)))
    return models


def _model_options(run: Run) -> dict[str, Any]:
    return run.config.get("model") or {}


def _asked(run: Run) -> str:
    return canonical({"called": _model_name(run), **_model_options(run)})


def _model_name(run: Run) -> str:
    if run.record is None:
        return ""
    return run.record.model.name_or_path if run.record.model.name == "hf" else run.record.model.name


def _data(runs: Sequence[Run]) -> dict[Run, Labelled]:
    by_name = defaultdict(list)
    versions = defaultdict(set)
    for run in runs:
        by_name[str(run.settings.get("dataset.name", "no dataset"))].append(run)
        for file, sha256 in run.data.items():
            versions[canonical(data_settings(run)), file].add(sha256)
    shared = [key for key in differing(map(data_settings, runs)) if not key.startswith("dataset.")]
    data = {}
    for name, members in by_name.items():
        keys = [key for key in differing(map(data_settings, members)) if key.startswith("dataset.")] + shared
        for run in members:
            settings = canonical(data_settings(run))
            changed = {file: sha for file, sha in sorted(run.data.items()) if len(versions[settings, file]) > 1}
            details = [*spelled(data_settings(run), keys), *(f"{f} {sha[:SHORT_HASH]}" for f, sha in changed.items())]
            data[run] = Labelled((settings, canonical(changed)), qualified(name, details))
    return data
