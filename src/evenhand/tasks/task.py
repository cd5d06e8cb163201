"""An lm-eval task with its questions loaded."""

import inspect
import json
import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from evenhand.data import Data
from evenhand.data.hub import load_dataset
from evenhand.errors import ConfigError, EvenhandError, NotDownloadedError, UnavailableError, suggest
from evenhand.models import ModelInfo
from evenhand.options import options
from evenhand.scoring.chat import use_chat
from evenhand.support.hashing import digest, file_sha256
from evenhand.tasks.marking import task_config
from evenhand.tasks.mirror import counterfact, mirrored
from evenhand.tasks.registry import find_tasks, read_yaml

# lm-eval's own default seeds: for shuffled choices, and for drawing shots.
CHOICES_SEED = 0
SHOTS_SEED = 1234
COUNTERFACT = "counterfact/counterfact_500.json"
PAPER_TASKS = ("gpqa", "mmlu", "gsm8k", "math", "mbpp")  # a default names their shots, whether or not they are run


@dataclass(frozen=True)
class Task:
    name: str
    content: str  # hash of the definition, the questions and the shots to draw from
    shots: int
    chat: bool
    docs: list[dict[str, Any]] = field(compare=False)
    harness: Any = field(compare=False)

    @property
    def multiple_choice(self) -> bool:
        return bool(self.harness.OUTPUT_TYPE == "multiple_choice")


@options
class TaskOptions:
    """The options that every evaluator of tasks has."""

    tasks: Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)]
    """The names of lm-eval's tasks, groups or tags, or the YAML files of your own tasks."""
    num_fewshot: NonNegativeInt | dict[str, NonNegativeInt] | None
    """The number of solved examples (shots) before each question. Give one number, or a mapping from the start of a
    task's name to a number. With null, each task keeps its own."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompts in the model's chat template, with each shot as a turn. `auto` does so if the base
    model has one."""
    max_tokens: PositiveInt | None
    """The most tokens in a generated reply. With null, each task keeps its own limit."""
    run_code: bool
    """Allows MBPP to run the programs that the model writes, inside a bubblewrap sandbox."""
    budget: PositiveFloat
    """The points of accuracy that a stage may lose before it is degraded. This applies to all tasks together, since one
    small task would exceed it by chance."""

    def load_tasks(self, model: ModelInfo, data: Data, limit: int | None) -> list[Task]:
        chat = use_chat(model, self.chat_template)
        paths = {task: path for name in self.tasks for task, path in find_tasks(name).items()}
        if isinstance(self.num_fewshot, dict):
            for start in self.num_fewshot:
                if start not in PAPER_TASKS and not any(_under(name, start) for name in paths):
                    raise ConfigError(f"num_fewshot names {start}, with which no task starts. {suggest(start, paths)}")
        tasks, absent = [], []
        for name, path in paths.items():
            try:
                tasks.append(self._load(name, path, chat, data, limit))
            except NotDownloadedError as error:
                absent += error.files
            except EvenhandError:
                raise
            except Exception as error:  # a task may hold any code, and need any package
                raise ConfigError(f"lm-eval cannot build the task {name}: {_first_line(error)}") from error
        if absent:
            raise NotDownloadedError(absent)
        return tasks

    def _load(self, name: str, path: Path, chat: bool, data: Data, limit: int | None) -> Task:
        from lm_eval.api.task import ConfigurableTask

        config = {k: v for k, v in task_config(name, path, self.run_code).items() if k not in ("tag", "task_list")}
        config["num_fewshot"] = shots = self._shots(name, config.get("num_fewshot"))
        with _building():
            if "class" in config:
                cls = config["class"]
                harness = cls(config=config) if "config" in inspect.signature(cls).parameters else cls()
            else:
                dataset = None if config.get("custom_dataset") else _dataset(config, data)
                harness = ConfigurableTask(config=config | ({"custom_dataset": lambda **_: dataset} if dataset else {}))
            questions = list(harness.task_docs)
        if getattr(harness, "MULTIMODAL", False):
            raise ConfigError(f"{name} needs images or sound. Choose a task of text.")
        docs = questions[:limit]
        data.tested += [text for doc in docs for text in doc.values() if isinstance(text, str)]
        pool = list(harness.sampler.df) if shots and hasattr(harness, "sampler") else []
        if shots > len(pool):
            raise ConfigError(f"{name} has {len(pool)} examples to show, not {shots}. Lower num_fewshot.")
        code = [file_sha256(file) for file in sorted(path.parent.glob("*.py"))]
        data.hashes[f"lm-eval/{name}"] = digest(json.dumps(questions, default=str))
        content = digest(json.dumps([docs, pool], default=str))
        definition = json.dumps(read_yaml(path), default=str).replace(str(path.parent.resolve()), "")
        return Task(name, digest(content, definition, code, version("lm_eval")), shots, chat, docs, harness)

    def _shots(self, name: str, own: int | None) -> int:
        asked = self.num_fewshot
        if isinstance(asked, dict):
            asked = next((asked[start] for start in sorted(asked, key=len, reverse=True) if _under(name, start)), None)
        # As in lm-eval, a task that says it takes no shots gets none.
        return (own or 0) if asked is None or own == 0 else asked


def _under(name: str, start: str) -> bool:
    return f"{name}_".startswith(f"{start}_")


def _dataset(config: dict[str, Any], data: Data) -> Any:
    """From `data_dir` where it is there, and else from the hub."""
    import datasets

    source, part = config["dataset_path"], config.get("dataset_name")
    if source == "counterfact":
        return datasets.DatasetDict(test=datasets.Dataset.from_list(counterfact(data.file(COUNTERFACT))))
    if local := mirrored(data.catalogue.data_dir, source, part):
        return datasets.DatasetDict({split: datasets.Dataset.from_list(rows) for split, rows in local.splits.items()})
    arguments = {k: v for k, v in (config.get("dataset_kwargs") or {}).items() if k != "trust_remote_code"}
    try:
        return load_dataset(data, source, part, config["task"], **arguments)
    except UnavailableError as error:
        if "data_files" in arguments and error.__cause__:
            raise ConfigError(f"Cannot read the data of {config['task']}: {_first_line(error.__cause__)}") from error
        raise


@contextmanager
def _building() -> Iterator[None]:
    """Some tasks shuffle their choices with the global generator, and `datasets` would keep the first order it saw."""
    import datasets

    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    state, caching, bars = random.getstate(), datasets.is_caching_enabled(), datasets.is_progress_bar_enabled()
    random.seed(CHOICES_SEED)
    datasets.disable_caching()
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        random.setstate(state)
        if caching:
            datasets.enable_caching()
        if bars:
            datasets.enable_progress_bars()


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:300]
