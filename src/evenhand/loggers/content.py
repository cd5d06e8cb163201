"""What a logger shows of a run, as plain values and figures."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from pandas.api.types import is_numeric_dtype

from evenhand.errors import EvenhandError
from evenhand.report.plots import artifact_plots, block_plot
from evenhand.report.rows import blocks
from evenhand.results.artifact import Artifact
from evenhand.results.folder import RunFolder
from evenhand.results.privacy import Scrubber, hidden, public_config
from evenhand.results.record import RunRecord, StageRecord
from evenhand.stats.estimate import ALL

STEP = "step"
FIGURES = ("value", "low", "high", "n", "delta", "delta_low", "delta_high", "p_adjusted", "verdict")
# The columns of text in the metrics that are shown without `text`. Any other, such as a note, may quote the data.
LABELS = ("protocol", "metric", "group", "subset")
OWN_WORDS = ("stage", "evaluator", "role", "verdict")


class PublicView:
    """All that a logger may show of a run. Without `text`, that is none of the user's prompts, data and paths."""

    def __init__(self, folder: RunFolder, record: RunRecord, text: bool) -> None:
        self.folder, self.record, self.text = folder, record, text
        self._words: Callable[[str], str] = str if text else cache(Scrubber(record.config))
        # A figure means nothing without the name of its group, even if an option gave that name.
        self._names: Callable[[str], str] = str if text else cache(Scrubber(record.config, keep_names=True))

    @property
    def model(self) -> str:
        """The model's name, hidden unless it has a revision on the Hugging Face Hub. Any other may be a path."""
        model = self.record.model
        return model.name_or_path if self.text or model.revision else hidden(model.name_or_path)

    @property
    def sweep(self) -> str | None:
        """The sweep's name. It is that of a folder, and so is private."""
        return self.record.sweep and (self.record.sweep if self.text else hidden(self.record.sweep))

    def settings(self) -> dict[str, Any]:
        """The config, with the names to group runs by. W&B keeps no order in a dict, and a chain's order matters."""
        record = self.record
        return (record.config if self.text else public_config(record.config)) | {
            "methods": "+".join(record.config.get("method") or ["none"]),
            "evaluators": ",".join(record.config.get("evaluator") or []),
            "model_name": self.model,
            "experiment_hash": record.experiment,
            "versions": record.versions,
        }

    def error(self, error: BaseException) -> str:
        """Describe an error. Without `text` this is only its type, since any message may quote the data."""
        if not self.text:
            return type(error).__name__
        return str(error) if isinstance(error, EvenhandError) else repr(error)

    def facts(self, stage: StageRecord) -> dict[str, Any]:
        facts = {self._words(k): fact for k, fact in stage.facts.items() if self.text or not isinstance(fact, str)}
        return facts | (stage.footprint.model_dump() if stage.footprint else {})

    def metrics(self) -> pd.DataFrame:
        metrics = self.folder.metrics()
        if self.text:
            return metrics
        labels = {name: metrics[name].map(self._words if name == "protocol" else self._names) for name in LABELS}
        kept = [name for name in metrics if name in (*LABELS, *OWN_WORDS) or is_numeric_dtype(metrics[name])]
        return metrics[kept].assign(**labels)

    def artifacts(self, stage: StageRecord) -> list[Artifact]:
        artifacts = self.folder.artifacts(stage)
        return artifacts if self.text else [self._artifact(each) for each in artifacts if not each.sensitive]

    def plots(self, stage: str, artifacts: list[Artifact]) -> Iterator[tuple[str, str, Figure]]:
        """The name, caption and figure of each plot of a stage. Call this inside `house_style`."""
        estimates = self.folder.estimates(stage)
        # A plot finds its estimates by the metric's name, which it does not draw.
        for block in blocks(self.metrics().assign(metric=self.folder.metrics()["metric"])):
            if block.stage == stage and block.role != "descriptive" and block.main_rows():
                name, title = f"{block.evaluator}_{self._names(block.metric)}", self._names(block.title)
                yield name, f"{title} ({block.protocol})", block_plot(block, estimates)
        for artifact in artifacts:
            for plot, figure in artifact_plots(artifact):
                yield artifact.name, f"{artifact.title}: {plot.y_label}", figure

    def _artifact(self, artifact: Artifact) -> Artifact:
        """Scrub an artifact. Even one that quotes no data may quote an option."""
        clean, table = self._words, artifact.table
        texts = [name for name in table if not is_numeric_dtype(table[name])]
        table = table.assign(**{name: table[name].map(lambda cell: clean(str(cell)), "ignore") for name in texts})
        plots = tuple(
            replace(
                plot,
                x=clean(plot.x),
                y=tuple(map(clean, plot.y)),
                y_label=clean(plot.y_label),
                mark_label=clean(plot.mark_label),
            )
            for plot in artifact.plots
        )
        return Artifact(clean(artifact.name), clean(artifact.title), table.rename(columns=clean), plots=plots)


def summary(metrics: pd.DataFrame) -> dict[str, Any]:
    """One stage's figures as EVALUATOR/METRIC/GROUP/FIGURE, with what else it takes to tell two rows apart."""
    ambiguous = metrics.duplicated(["evaluator", "metric", "group", "subset"], keep=False)
    found = {}
    for row, twice in zip(metrics.to_dict("records"), ambiguous, strict=True):
        metric = f"{row['metric']} ({row['protocol']})" if twice else row["metric"]
        group = row["group"] if row["subset"] == ALL else f"{row['group']} ({row['subset']})"
        for name in FIGURES:
            if pd.notna(row[name]) and row[name] != "":
                found[f"{row['evaluator']}/{metric}/{group}/{name}"] = row[name]
    return found


def curves(artifact: Artifact) -> list[str]:
    """The columns that are drawn as lines over training steps."""
    plots = [plot for plot in artifact.plots if (plot.kind, plot.x) == ("line", STEP)]
    return list(dict.fromkeys(column for plot in plots for column in plot.y))


def cells(table: pd.DataFrame) -> list[list[Any]]:
    """Rows of Python values, with None for what is missing."""
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()
