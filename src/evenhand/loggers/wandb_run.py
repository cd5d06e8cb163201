"""One job's run in Weights & Biases."""

import io
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import PIL.Image
import wandb

from evenhand.loggers import content
from evenhand.loggers.history import History, Segment
from evenhand.loggers.spec import LoggerSpec
from evenhand.report.style import house_style
from evenhand.results.artifact import Artifact
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord, StageRecord

log = logging.getLogger(__name__)
# By default W&B waits for a lost network for ever, and the job would hold its GPU as long.
FINISH_SECONDS = 300
# What W&B would collect by itself: the console, the command line, folders, the host, git and the installed packages.
COLLECT_NOTHING: dict[str, Any] = {
    "console": "off",
    "x_disable_meta": True,
    "disable_git": True,
    "x_save_requirements": False,
    "host": "",
    "docker": "",
}


class WandbRun:
    def __init__(self, spec: LoggerSpec, folder: RunFolder, record: RunRecord) -> None:
        self.spec, self.record, self.shown = spec, record, content.PublicView(folder, record, spec.text)
        self.home = folder.path.resolve() / "wandb"
        self.history = History(self.home)
        self.segment = Segment(destination=f"{spec.entity or ''}/{spec.project or ''}")
        config = self.shown.settings()
        self.run = wandb.init(
            id=self.history.id,
            resume="allow",
            reinit="create_new",
            dir=self.home.parent,
            project=spec.project,
            entity=spec.entity,
            group=spec.group or self.shown.sweep,
            tags=spec.tags or None,
            name=f"{Path(self.shown.model).name} {config['methods']} seed {config.get('seed')}",
            config=config,
            mode=_mode(spec),
            settings=wandb.Settings(
                silent=True,
                save_code=False,
                finish_timeout=FINISH_SECONDS,
                finish_timeout_raises=True,
                **({} if spec.text else COLLECT_NOTHING),
            ),
        )

    def start(self) -> None:
        if not self.run.disabled:
            self.history.segments[Path(self.run.dir).parent.name] = self.segment
            self.history.save()
        # A resumed run starts with the summary of the attempt before.
        self.run.summary.update({"status": "running", "error": None})

    def publish(self, stage: StageRecord) -> None:
        values = self._figures(stage) | {f"facts/{label}": fact for label, fact in self.shown.facts(stage).items()}
        self.run.summary.update({f"{stage.name}/{key}": value for key, value in values.items()})
        artifacts = self.shown.artifacts(stage)
        try:
            for artifact in artifacts:
                self._log_curves(stage.name, artifact)
            with _staging_in(self.home):
                self._log_media(stage, artifacts)
        finally:
            self.history.save()

    def log_losses(self, stage: str, seed: int, losses: Sequence[float]) -> None:
        """Log the steps that are new. A fine-tune that resumed takes some steps again, to the same losses."""
        series, step, loss = f"{stage} training {seed}", f"{stage}/live/step", f"{stage}/live/loss"
        if series not in self.segment.rows:
            self._define_curves(step, [loss])
        for index in range(self._logged(series), len(losses)):
            self._log(series, {step: index + 1, loss: losses[index]})
        self.history.save()

    def close(self, error: BaseException | None) -> None:
        try:
            if error is None:
                # Without the stage's name, so that one column compares the runs of different methods.
                self.run.summary.update(self._figures(self.record.stages[-1]) | {"status": "finished"})
            elif isinstance(error, SystemExit):
                self.run.mark_preempting()
                self.run.summary.update({"status": "preempted"})
            else:
                self.run.summary.update({"status": "failed", "error": self.shown.error(error)})
        finally:
            # W&B shows a preempting run that exits with 0 as finished.
            self.run.finish(exit_code=0 if error is None else 1)
            self.segment.closed = True
            self.history.save()

    def _figures(self, stage: StageRecord) -> dict[str, Any]:
        metrics = self.shown.metrics()
        return content.summary(metrics[metrics["stage"] == stage.name])

    def _log_curves(self, stage: str, artifact: Artifact) -> None:
        if columns := content.curves(artifact):
            series = f"{stage}/{artifact.name}"
            step, *names = keys = [f"{series}/{column}" for column in (content.STEP, *columns)]
            self._define_curves(step, names)
            rows = content.cells(artifact.table[[content.STEP, *columns]])
            for row in rows[self._logged(series) :]:
                self._log(series, {k: v for k, v in zip(keys, row, strict=True) if v is not None})

    def _log_media(self, stage: StageRecord, artifacts: list[Artifact]) -> None:
        # A stage that was computed anew to other weights has other tables, and W&B shows the last of each.
        series = f"{stage.name} {stage.fingerprint} text={self.spec.text}"
        if self._logged(series):
            return
        media: dict[str, Any] = {"metrics": _table(self.shown.metrics())}
        media |= {f"{stage.name}/tables/{_safe(each.name)}": _table(each.table) for each in artifacts}
        seen: Counter[str] = Counter()
        with house_style():
            for name, caption, figure in self.shown.plots(stage.name, artifacts):
                png = io.BytesIO()
                figure.savefig(png, format="png", dpi=150)
                key = f"{stage.name}/plots/{_safe(name)}"
                seen[key] += 1
                numbered = key if seen[key] == 1 else f"{key}_{seen[key]}"
                media[numbered] = wandb.Image(PIL.Image.open(png), caption=caption)
        self._log(series, media)

    def _define_curves(self, step: str, names: Sequence[str]) -> None:
        self.run.define_metric(step, hidden=True)
        for name in names:
            self.run.define_metric(name, step_metric=step)

    def _logged(self, series: str) -> int:
        """The number of rows of a series that this attempt and earlier ones have logged."""
        segments = self.history.segments.values()
        return sum(each.rows.get(series, 0) for each in segments if each.destination == self.segment.destination)

    def _log(self, series: str, row: dict[str, Any]) -> None:
        self.run.log(row)
        self.segment.rows[series] = self.segment.rows.get(series, 0) + 1


def _mode(spec: LoggerSpec) -> Literal["online", "offline"] | None:
    """The mode for `wandb.init`. It is offline if W&B would otherwise ask for a key."""
    if (spec.mode or wandb.setup().settings.mode) in ("offline", "dryrun", "disabled"):
        return spec.mode
    if (wandb.run and not wandb.run.offline) or wandb.login(prompt=False, verify=False):
        return spec.mode
    log.warning(
        "W&B is not logged in or is set to offline, so this run is logged offline. "
        "To upload it, use `wandb login` and then `wandb sync RUN_FOLDER/wandb`."
    )
    return "offline"


def _table(table: pd.DataFrame) -> wandb.Table:
    rows = content.cells(table.head(wandb.Table.MAX_ARTIFACT_ROWS))
    return wandb.Table(columns=[str(column) for column in table.columns], data=rows, allow_mixed_types=True)


def _safe(name: str) -> str:
    """Make a name safe as the key of a table or an image, which W&B uses as a file's name."""
    return re.sub(r"[^\w-]", "_", name)


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """Keep tables in this folder until they are uploaded, and not in the user's home. W&B has no setting for it."""
    before = os.environ.get("WANDB_DATA_DIR")
    os.environ["WANDB_DATA_DIR"] = str(folder)
    try:
        yield
    finally:
        if before is None:
            del os.environ["WANDB_DATA_DIR"]
        else:
            os.environ["WANDB_DATA_DIR"] = before
