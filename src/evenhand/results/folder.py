"""A run folder: the one place that knows which file holds what."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout
from pydantic import ValidationError

from evenhand.errors import EvenhandError, StorageError
from evenhand.files import UNFINISHED, remove, write_csv, write_json, write_parquet
from evenhand.results.exhibit import Exhibit
from evenhand.results.record import FORMAT, RunRecord, StageRecord, now
from evenhand.stats import COLUMNS, Estimate, estimates_from_table, estimates_to_table
from evenhand.stats.estimate import Estimates

_RESULTS = ("metrics.csv", "report.html", "items", "estimates", "artifacts", "model")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.report_file = path / "report.html"
        self.model_folder = path / "model"

    def check_free(self, experiment: str) -> None:
        """Refuse a folder in which this experiment would overwrite anything but its own results."""
        if self.record_file.exists():
            record = self.record()
            if record.experiment != experiment and (record.stages or record.status == "running"):
                raise StorageError(f"{self.path} holds a different experiment. Choose another folder, or delete it.")
        elif taken := [name for name in _RESULTS if (self.path / name).exists()]:
            raise StorageError(f"{self.path} is no run folder, but has its own {taken[0]}. Choose another folder.")

    @contextmanager
    def recording(self, record: RunRecord, on_close: Callable[["RunFolder"], None]) -> Iterator[None]:
        """Hold the folder while the block fills it, and leave its true status in `run.json`."""
        with self._held():
            self.check_free(record.experiment)
            self.write_record(record)
            for leftover in self.path.glob(f".*{UNFINISHED}"):  # of a killed job
                remove(leftover)
            try:
                yield
            except BaseException as error:
                record.status, record.ended = "failed", now()
                record.error = _describe(error)
                with suppress(StorageError):  # on a full disk, the first error is the one to show
                    self.write_record(record)
                    on_close(self)
                raise
            record.status, record.ended = "finished", now()
            self.write_record(record)
            on_close(self)

    def reserve(self, record: RunRecord) -> None:
        """Record a job that has not started, so that a report can show it. What the folder holds stays listed."""
        with self._held():
            if self.record_file.exists() and (earlier := self.record()).stages:
                record = earlier.model_copy(update={"status": record.status, "error": record.error})
            self.write_record(record)

    def close_unfinished(self, error: BaseException) -> None:
        """Mark as failed a job that ended without saying how."""
        record = self.record()
        if record.status in ("queued", "running"):
            with self._held():
                self.write_record(record.model_copy(update={"status": "failed", "error": _describe(error)}))

    @contextmanager
    def _held(self) -> Iterator[None]:
        try:
            held = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise StorageError(f"Another job is writing to {self.path}. Wait, or choose another folder.") from error
        except OSError as error:
            raise StorageError(f"Cannot write to {self.path}: {error.strerror}. Choose another folder.") from error
        with held:
            yield

    def record(self) -> RunRecord:
        try:
            record = RunRecord.model_validate_json(self.record_file.read_bytes())
        except (OSError, ValidationError) as error:
            raise StorageError(f"{self.record_file} is missing or is not the record of an evenhand run.") from error
        if record.format > FORMAT:
            raise StorageError(f"{self.path} has format {record.format}, newer than this evenhand's. Upgrade evenhand.")
        return record

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record_file, record.model_dump())

    def metrics(self) -> pd.DataFrame:
        """The rows of `metrics.csv`, from the copy that keeps types and text exactly. Empty before the first stage."""
        file = self.path / "estimates" / "metrics.parquet"
        return pd.read_parquet(file) if file.exists() else pd.DataFrame(columns=list(COLUMNS))

    def write_metrics(self, metrics: pd.DataFrame) -> None:
        write_parquet(self.path / "estimates" / "metrics.parquet", metrics)
        write_csv(self.path / "metrics.csv", metrics)

    def items(self, stage: str) -> dict[str, pd.DataFrame]:
        return {file.stem: pd.read_parquet(file) for file in sorted((self.path / "items" / stage).glob("*.parquet"))}

    def write_items(self, stage: str, evaluator: str, items: pd.DataFrame) -> None:
        write_parquet(self.path / "items" / stage / f"{evaluator}.parquet", items)

    def estimates(self, stage: str) -> dict[str, list[Estimate]]:
        """By evaluator, all that a paired comparison with this stage needs, with no evaluator's code."""
        table = pd.read_parquet(self.path / "estimates" / stage / "estimates.parquet")
        return estimates_from_table(table)

    def write_estimates(self, stage: str, estimates: Estimates) -> None:
        write_parquet(self.path / "estimates" / stage / "estimates.parquet", estimates_to_table(estimates))

    def exhibits(self, stage: StageRecord) -> list[Exhibit]:
        folder = self.path / "artifacts" / stage.name
        return [Exhibit.restore(each, pd.read_parquet(folder / f"{each['name']}.parquet")) for each in stage.exhibits]

    def write_exhibits(self, stage: str, exhibits: Iterable[Exhibit]) -> None:
        for exhibit in exhibits:
            write_parquet(self.path / "artifacts" / stage / f"{exhibit.name}.parquet", exhibit.table)
            write_csv(self.path / "artifacts" / stage / f"{exhibit.name}.csv", exhibit.table)


def _describe(error: BaseException) -> str:
    if isinstance(error, EvenhandError):
        return str(error)
    return repr(error) if isinstance(error, Exception) else "The job was stopped before it finished."
