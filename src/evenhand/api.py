"""evenhand from Python. Heavy libraries load on the first call, so that importing the package stays quick."""

from __future__ import annotations

import copy
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evenhand.errors import ConfigError
from evenhand.presets import CONF, choices, merged, preset

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.models import Model

Choice = str | Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Results:
    """The tables of a run folder."""

    metrics: pd.DataFrame
    items: dict[str, dict[str, pd.DataFrame]]  # stage → evaluator → rows
    artifacts: dict[str, dict[str, pd.DataFrame]]  # stage → name → table
    gate: str | None = None  # with gate=True: pass, fail or cannot tell


def run(
    model: Any,
    methods: Choice | Sequence[Choice] = (),
    evaluators: Choice | Sequence[Choice] = ("pairs", "perplexity"),
    *,
    tokenizer: Any = None,
    in_place: bool = False,
    output_dir: str | os.PathLike[str] | None = None,
    **config: Any,
) -> Results:
    """Measure a model, apply the methods in order, and measure again after each.

    `model` is a name from `evenhand list`, a hub id, a folder, a dict of `model` options, or a transformers model
    with its `tokenizer`. That last is copied before any method runs, unless `in_place` is set.

    A method or evaluator is a name, or `{name: {option: value}}`. Other keywords are the command line's top-level
    keys, such as `seed=1`, `dataset="crows_gender"` or `dataset={"name": "file", "path": "pairs.csv"}`.
    With `output_dir` the run folder is kept there. Bad input raises `EvenhandError`.
    """
    from evenhand.models import Checkpoint, InMemory
    from evenhand.plan import make_plan
    from evenhand.results.folder import RunFolder
    from evenhand.runner import execute

    named = isinstance(model, str | os.PathLike | Mapping)
    if not named and tokenizer is None:
        raise ConfigError("A model in memory needs its tokenizer. Pass tokenizer=...")
    if refused := sorted({"cluster", "dry_run", "skip_unavailable"} & set(config)):
        raise ConfigError(f"{refused[0]} is an option of the command line's sweeps, and not of evenhand.run.")
    values = compose(model if named else "hf", methods, evaluators, **config)
    if values["save_model"] == "auto":
        values["save_model"] = output_dir is not None
    with ExitStack() as stack:
        copied = bool(values["method"]) and not in_place
        loaded = None if named else stack.enter_context(_borrowed(model, tokenizer, copied))
        folder = RunFolder(Path(output_dir or stack.enter_context(tempfile.TemporaryDirectory())))
        plan = make_plan(values, Checkpoint if loaded is None else partial(InMemory, model=loaded))
        execute(plan, folder, report=output_dir is not None)
        record = folder.record()
        stages = record.stages
        return Results(
            folder.metrics(),
            {stage.name: folder.items(stage.name) for stage in stages},
            {stage.name: {each.name: each.table for each in folder.exhibits(stage)} for stage in stages},
            record.gate.outcome if record.gate else None,
        )


def compose(
    model: Any, methods: Choice | Sequence[Choice], evaluators: Choice | Sequence[Choice], **config: Any
) -> dict[str, Any]:
    """The config that the command line would compose from the same choices."""
    from omegaconf import OmegaConf

    root: Any = OmegaConf.load(CONF / "config.yaml")
    groups = {group: name for entry in root.pop("defaults")[1:] for group, name in entry.items()}
    del root["hydra"]
    defaults: Any = OmegaConf.to_container(root, resolve=True)
    chosen = {
        "model": _choose("model", model, "hf", "name_or_path"),
        "dataset": _choose("dataset", config.pop("dataset", groups["dataset"]), "file", "path"),
        "corpus": _choose("corpus", config.pop("corpus", groups["corpus"]), "file", "path"),
        "logger": _choose("logger", config.pop("logger", groups["logger"]), "wandb", "name"),
        "method": _chain("method", methods),
        "evaluator": _chain("evaluator", evaluators),
    }
    return merged(defaults, _plain(chosen | config))


def _choose(group: str, choice: Any, other: str, location: str) -> dict[str, Any]:
    """A shipped name, a dict of options, or the `location` of an `other` one."""
    if isinstance(choice, Mapping):
        return preset(group, choice.get("name", other)) | dict(choice)
    if choice not in choices(group) and (group == "model" or Path(choice).exists() or Path(choice).suffix):
        return preset(group, other) | {location: choice}
    return preset(group, str(choice))


def _chain(group: str, entries: Choice | Sequence[Choice]) -> dict[str, Any]:
    chain: dict[str, Any] = {}
    for entry in [entries] if isinstance(entries, str | Mapping) else entries:
        for name, changes in ({entry: {}} if isinstance(entry, str) else entry).items():
            if name in chain:
                raise ConfigError(f"The {group} {name} is listed twice. List it once.")
            shipped = {name: {}} if "_target_" in changes else preset(group, name)
            chain |= {key: merged(options, dict(changes)) for key, options in shipped.items()}
    return chain


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


@contextmanager
def _borrowed(network: Any, tokenizer: Any, copied: bool) -> Iterator[Model]:
    from evenhand.models import Model

    if not hasattr(network, "get_output_embeddings") or network.get_output_embeddings() is None:
        raise ConfigError("The model has no language-model head. Load it with AutoModelForCausalLM or ForMaskedLM.")
    modes = [(module, module.training) for module in network.modules()]
    try:
        yield Model(*copy.deepcopy((network, tokenizer))) if copied else Model(network, tokenizer)
    finally:
        for module, training in modes:
            module.training = training
