"""The content of `run.json`."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from evenhand.results.conclusion import Conclusion
from evenhand.stats.checks import Check, GateOutcome

FORMAT = 1
BASE = "base"
# Top-level config keys that say where and how a job runs, and cannot change a figure.
OPERATIONAL = (
    "data_dir",
    "cache_dir",
    "cache_limit_gb",
    "save_model",
    "dry_run",
    "skip_unavailable",
    "cluster",
    "logger",
    "tables",
    "gate",
    "fail_fast",
    "show_table",
    "pick_evaluators",
    "left_out",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class GateRecord(BaseModel):
    stage: str
    outcome: GateOutcome
    degraded: list[str] = []  # the figures that are over their budget
    checks: list[Check] = []


class Footprint(BaseModel):
    sparsity: float  # percent of the blocks' projection weights that are zero
    bits: float  # of one such weight, without scales
    megabytes: float  # of all weights as they are saved


class StageRecord(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    fingerprint: str  # of weights, config, tokenizer, dtype and device type
    method: str | None = None
    start_token: str | None = None  # of a causal model
    starts_with_bos: bool = True  # whether that is the tokenizer's BOS, or its EOS where it has none
    system_prompt: str = ""
    rounding_noise: float | None = None  # of the base in 16 bits: the RMS error of a pair's gap, in nats
    footprint: Footprint | None = None
    changed: list[str] = []  # names of the tensors that differ from the stage before
    facts: dict[str, float | int | str] = {}  # the method's own headline figures, by a readable label
    artifacts: list[dict[str, Any]] = Field(default=[], alias="exhibits")  # format 1 has that name
    warnings: list[str] = []
    harms: list[Check] = []  # against the base: the checks whose harm is `shown`, in a run with or without a gate


class StepRecord(BaseModel):
    name: str  # a stage's name for its method, STAGE/EVALUATOR for a measurement
    seconds: float
    peak_memory_mb: float
    cached: bool


class ModelRecord(BaseModel):
    name: str
    name_or_path: str
    revision: str | None = None
    kind: str | None = None
    architecture: str | None = None
    dtype: str | None = None


class RunRecord(BaseModel):
    format: int = FORMAT
    # A sweep's job is `queued` until it starts, and `missing` if its model or data cannot be had.
    status: Literal["queued", "running", "finished", "failed", "missing"] = "running"
    error: str | None = None
    experiment: str  # hash of all that decides the figures; a rerun has the same
    sweep: str | None = None
    arguments: list[str] | None = None  # of the command that repeats this run; None for a run from Python
    config: dict[str, Any]  # resolved: model, dataset, corpus, method, evaluator, seed, ...
    model: ModelRecord
    started: str
    ended: str | None = None
    versions: dict[str, str] = {}
    sources: dict[str, str] = {}  # name of a method or evaluator from outside the package → hash of its code
    made_with: str = ""  # hash of the code, the libraries and the models' settings; a sweep repeats a job if it changes
    device: str | None = None
    data: dict[str, str] = {}  # file name → sha256
    dataset_used: bool = True  # by any method or evaluator
    seeded: list[str] = []  # the evaluators whose figures may depend on the seed
    warnings: list[str] = []
    planned: list[str] = []  # the names of all stages after the base, reached or not
    stages: list[StageRecord] = []
    steps: list[StepRecord] = []
    gate: GateRecord | None = None
    conclusion: Conclusion | None = None  # of a finished run
    logger_failed: bool = False  # so that a repeated sweep runs the job again, to log what is missing
    files: dict[str, str] = {}  # of a finished run: path in its folder → checksum

    @property
    def all_warnings(self) -> list[str]:
        """The run's own, and then each of its stages', with the names of the stages that gave it."""
        given = dict.fromkeys(warning for stage in self.stages for warning in stage.warnings)
        whose = {each: ", ".join(stage.name for stage in self.stages if each in stage.warnings) for each in given}
        return self.warnings + [f"{stages}: {warning}" for warning, stages in whose.items()]

    @property
    def left_out(self) -> dict[str, str]:
        """The evaluators that `pick_evaluators` dropped, each with the reason."""
        return self.config.get("left_out") or {}
