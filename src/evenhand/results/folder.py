"""A run folder: the one place that knows which file holds what."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout
from pydantic import ValidationError

from evenhand.errors import EvenhandError, StorageError
from evenhand.results.artifact import Artifact
from evenhand.results.migrations import current_estimates, current_metrics
from evenhand.results.record import BASE, FORMAT, RunRecord, StageRecord, now
from evenhand.stats import COLUMNS, Estimate, estimates_from_table, estimates_to_table
from evenhand.stats.estimate import Estimates
from evenhand.stats.findings import tabulate_findings
from evenhand.support.files import (
    UNFINISHED,
    atomic,
    remove,
    write_bytes,
    write_csv,
    write_json,
    write_parquet,
    write_text,
)
from evenhand.support.hashing import checksum

_SUMMARIES = ("report.html", "summary.md", "junit.xml")
_RESULTS = ("metrics.csv", "findings.csv", *_SUMMARIES, "items", "estimates", "artifacts", "model")
# These have no checksum: the summaries are written after `run.json`, and the model card is there to be edited.
_UNCHECKED = (*_SUMMARIES, "model/README.md")


class RunFolder:
    def __init__(self, path: Path, draft: Path | None = None) -> None:
        """With a `draft`, the results are written to and read from there."""
        self.path = path
        self._root = draft or path
        self.record_file = self._root / ("run.draft" if draft else "run.json")  # a report must not find a draft
        self.report_file = self._root / "report.html"
        self.summary_file = self._root / "summary.md"
        self.junit_file = self._root / "junit.xml"
        self.model_folder = self._root / "model"
        self._experiment_file = path / ".experiment"  # says whose folder it is, should run.json be damaged

    def check_free(self, experiment: str, is_own: Callable[[RunRecord], bool] = lambda _: False) -> None:
        """Refuse a folder in which this experiment would overwrite anything but its own results.

        `is_own` tells whether a run with another id is this experiment all the same.
        """
        if record := self.earlier(experiment):
            if record.experiment != experiment and (record.stages or record.status == "running") and not is_own(record):
                raise StorageError(f"{self.path} holds a different experiment. Choose another folder, or delete it.")
        elif not self._is_marked(experiment) and (taken := [name for name in _RESULTS if (self.path / name).exists()]):
            raise StorageError(f"{self.path} is not a run folder, but has its own {taken[0]}. Choose another folder.")

    def earlier(self, experiment: str) -> RunRecord | None:
        """The record in the folder. None if there is none, or if it is this experiment's and is damaged."""
        try:
            return self.record() if self.record_file.exists() else None
        except StorageError as error:
            if isinstance(error.__cause__, ValidationError) and self._is_marked(experiment):
                return None
            raise

    def _is_marked(self, experiment: str) -> bool:
        file = self._experiment_file
        return bool(experiment) and file.is_file() and file.read_bytes() == experiment.encode()

    def is_whole(self, record: RunRecord) -> bool:
        """Whether a finished run's files are all there and undamaged."""
        try:
            if record.files:
                return all(checksum(self.path / name) == content for name, content in record.files.items())
            for stage in record.stages:  # an earlier release noted no checksums
                if not set(self.estimates(stage.name)) <= set(self.items(stage.name)):
                    return False
                self.artifacts(stage)
            return len(pd.read_csv(self.path / "metrics.csv")) == len(self.metrics())
        except (OSError, ValueError):
            return False

    def has_report(self) -> bool:
        written = self.report_file.is_file() and self.summary_file.is_file()
        return written and self.report_file.read_bytes().rstrip().endswith(b"</html>")

    @contextmanager
    def recording(
        self, record: RunRecord, on_close: Callable[["RunFolder"], None], is_own: Callable[[RunRecord], bool]
    ) -> Iterator["RunFolder"]:
        """Hold the folder, yield the one for the block to fill, and leave the true status in `run.json`."""
        with self._held():
            self.check_free(record.experiment, is_own)
            earlier = self.earlier(record.experiment)
            for leftover in self.path.glob(f".*{UNFINISHED}"):  # of a killed job
                remove(leftover)
            write_text(self._experiment_file, record.experiment)
            if earlier and earlier.status == "finished":
                filling = self._repeating(record, earlier)
            else:
                filling = self._filling(record, earlier, on_close)
            with filling as folder:
                yield folder
                record.files = folder._checksums(with_model=bool(record.config.get("save_model")))
            record.status, record.ended = "finished", now()
            self.write_record(record)
            on_close(self)

    @contextmanager
    def _filling(
        self, record: RunRecord, earlier: RunRecord | None, on_close: Callable[["RunFolder"], None]
    ) -> Iterator["RunFolder"]:
        self.write_record(_listing(record, earlier))
        try:
            yield self
        except BaseException as error:
            record.status, record.ended = "failed", now()
            record.error = _describe(error)
            with suppress(StorageError):  # on a full disk, the first error is the one to show
                self.write_record(_listing(record, earlier))
                if record.stages or not (earlier and earlier.stages):  # else its files may be the damaged ones
                    on_close(self)
            raise

    @contextmanager
    def _repeating(self, record: RunRecord, earlier: RunRecord) -> Iterator["RunFolder"]:
        """Yield a draft, whose files replace the finished run's only if the block succeeds."""
        draft = RunFolder(self.path, self.path / f".repeat{UNFINISHED}")
        try:
            yield draft
            fresh = draft._result_files()
            if draft.model_folder.exists():
                # Weights under names that are no longer used would be loaded beside the new ones.
                weights = ("model*.safetensors*", "adapter_config.json", "adapter_model.safetensors")
                for file in [file for pattern in weights for file in self.model_folder.glob(pattern)]:
                    name = file.relative_to(self.path).as_posix()
                    if name not in fresh and (name in earlier.files or not earlier.files):
                        remove(file)
            elif self.model_folder.exists() and _last(earlier) != _last(record):
                record.warnings.append("model/ is from an earlier run in this folder, and is not what was measured.")
            for name in fresh:
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                (draft._root / name).replace(self.path / name)
        finally:
            remove(draft._root)

    def copy_results(self, source: "RunFolder", names: Iterable[str]) -> None:
        for name in names:
            with atomic(self._root / name) as draft:
                shutil.copyfile(source._root / name, draft)

    def _result_files(self) -> list[str]:
        paths = [path for name in _RESULTS for path in (self._root / name, *(self._root / name).rglob("*"))]
        return sorted(path.relative_to(self._root).as_posix() for path in paths if path.is_file())

    def _checksums(self, with_model: bool) -> dict[str, str]:
        names = [name for name in self._result_files() if name not in _UNCHECKED and not name.endswith(UNFINISHED)]
        return {name: checksum(self._root / name) for name in names if with_model or not name.startswith("model/")}

    def reserve(self, record: RunRecord) -> None:
        """Record a job that has not started, so that a report can show it. What the folder holds stays listed."""
        with self._held():
            earlier = self.earlier(record.experiment)
            if not (earlier and earlier.status == "finished" and self.is_whole(earlier)):
                self.write_record(_listing(record, earlier))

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
        file = self._root / "estimates" / "metrics.parquet"
        return current_metrics(pd.read_parquet(file)) if file.exists() else pd.DataFrame(columns=list(COLUMNS))

    def write_metrics(self, metrics: pd.DataFrame) -> None:
        write_parquet(self._root / "estimates" / "metrics.parquet", metrics)
        write_csv(self._root / "metrics.csv", metrics)

    def items(self, stage: str) -> dict[str, pd.DataFrame]:
        return {file.stem: pd.read_parquet(file) for file in sorted((self._root / "items" / stage).glob("*.parquet"))}

    def write_items(self, stage: str, evaluator: str, items: pd.DataFrame) -> None:
        write_parquet(self._root / "items" / stage / f"{evaluator}.parquet", items)

    def estimates(self, stage: str) -> dict[str, list[Estimate]]:
        """A stage's estimates, by evaluator. They are all that a paired comparison needs."""
        table = pd.read_parquet(self._root / "estimates" / stage / "estimates.parquet")
        return estimates_from_table(current_estimates(table))

    def write_estimates(self, stage: str, estimates: Estimates) -> None:
        write_parquet(self._root / "estimates" / stage / "estimates.parquet", estimates_to_table(estimates))
        if stage == BASE:
            write_csv(self._root / "findings.csv", tabulate_findings(estimates))

    def findings(self) -> pd.DataFrame:
        """The rows of `findings.csv`, which are about the base model. A folder without that file has them too."""
        return tabulate_findings(self.estimates(BASE))

    def artifacts(self, stage: StageRecord) -> list[Artifact]:
        folder = self._root / "artifacts" / stage.name
        return [Artifact.restore(each, pd.read_parquet(folder / f"{each['name']}.parquet")) for each in stage.artifacts]

    def write_artifacts(self, stage: str, artifacts: Iterable[Artifact]) -> None:
        for artifact in artifacts:
            write_parquet(self._root / "artifacts" / stage / f"{artifact.name}.parquet", artifact.table)
            write_csv(self._root / "artifacts" / stage / f"{artifact.name}.csv", artifact.table)

    def write_files(self, stage: str, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_bytes(self._root / "artifacts" / stage / name, content)


def _listing(record: RunRecord, earlier: RunRecord | None) -> RunRecord:
    """The record to store. It is the earlier run's until a stage has finished, since the files are still that run's."""
    if record.stages or not (earlier and earlier.stages):
        return record
    return earlier.model_copy(update={"status": record.status, "error": record.error})


def _last(record: RunRecord) -> list[str]:
    return [stage.fingerprint for stage in record.stages[-1:]]


def _describe(error: BaseException) -> str:
    if isinstance(error, EvenhandError):
        return str(error)
    return repr(error) if isinstance(error, Exception) else "The job was stopped before it finished."
