"""evenhand from Python. Heavy libraries load on the first call, so that importing the package stays quick."""

from __future__ import annotations

import copy
import html
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from evenhand.errors import ConfigError
from evenhand.support.presets import CONF, choices, default_evaluators, merged, preset

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.backends.local import Model
    from evenhand.component import Component
    from evenhand.results.conclusion import Conclusion

Choice = Union[str, Mapping[str, Mapping[str, Any]], "Component", type["Component"]]


@dataclass(frozen=True)
class Results:
    """The conclusion and the tables of a run folder."""

    metrics: pd.DataFrame
    items: dict[str, dict[str, pd.DataFrame]]  # stage → evaluator → rows
    artifacts: dict[str, dict[str, pd.DataFrame]]  # stage → name → table
    gate: str | None = None  # with gate=True: pass, fail or cannot tell
    findings: pd.DataFrame | None = None  # about the base model: the rows of findings.csv
    conclusion: Conclusion | None = None  # print it, or read its `verdict`

    def _repr_html_(self) -> str:
        """What a notebook shows: the conclusion, and the overall rows of `metrics`."""
        shown = ["stage", "evaluator", "metric", "subset", "n", "value", "delta", "delta_low", "delta_high", "verdict"]
        overall = self.metrics.loc[self.metrics["group"] == "all", shown].dropna(axis=1, how="all")
        lines = "".join(f"<p>{html.escape(line)}</p>" for line in str(self.conclusion or "").splitlines())
        return lines + str(overall.to_html(index=False, na_rep="", float_format="{:z.4g}".format))


def run(
    model: Any,
    methods: Choice | Sequence[Choice] = (),
    evaluators: Choice | Sequence[Choice] | None = None,
    *,
    tokenizer: Any = None,
    in_place: bool = False,
    output_dir: str | os.PathLike[str] | None = None,
    **config: Any,
) -> Results:
    """Measure a model, apply the methods in order, and measure again after each.

    `model` is a name from `evenhand list`, a hub id, a folder, a dict of `model` options, or a transformers model
    or `PeftModel` with its `tokenizer`. That last is copied before any method runs, unless `in_place` is set. In a
    copy, adapters are merged into the weights. It may also be an `evenhand.models.LanguageModel` of your own.

    A method or evaluator is a name, `{name: {option: value}}`, or an object or class. Other keywords are the command
    line's top-level keys, such as `seed=1`, `dataset="crows_gender"` or `dataset={"name": "file", "path": "a.csv"}`.
    Without `evaluators`, the command line's default ones run. With `output_dir` the run folder is kept there. Bad input
    raises `EvenhandError`.
    """
    from evenhand.backends.forms import open_model
    from evenhand.models import LanguageModel
    from evenhand.models.source import Source
    from evenhand.pipeline.plan import make_plan
    from evenhand.pipeline.repeat import Repeat
    from evenhand.pipeline.runner import execute
    from evenhand.results.folder import RunFolder

    named = isinstance(model, str | os.PathLike | Mapping)
    black_box = isinstance(model, LanguageModel)
    if not (named or black_box) and tokenizer is None:
        raise ConfigError("A model in memory needs its tokenizer. Pass tokenizer=...")
    if refused := sorted({"cluster", "dry_run", "skip_unavailable"} & set(config)):
        raise ConfigError(f"{refused[0]} is an option of the command line's sweeps, and not of evenhand.run.")
    values = compose(model if named else "hf", methods, evaluators, **config)
    if values["save_model"] == "auto":
        values["save_model"] = output_dir is not None and (named or black_box or _can_be_saved(model))
    with ExitStack() as stack:
        source: Any = partial(Source, backend=model) if black_box else open_model
        if not (named or black_box):
            from evenhand.backends.local.in_memory import InMemory

            borrowing = _borrowed(model, tokenizer, bool(values["method"]), in_place, bool(values["save_model"]))
            source = partial(InMemory, model=stack.enter_context(borrowing))
        folder = RunFolder(Path(output_dir or stack.enter_context(tempfile.TemporaryDirectory())))
        repeat = Repeat(values, report=output_dir is not None)
        if not (named and repeat.from_cache(folder)):
            execute(plan := make_plan(values, source), folder, report=repeat.report)
            repeat.keep(plan, folder)
        record = folder.record()
        stages = record.stages
        return Results(
            folder.metrics(),
            {stage.name: folder.items(stage.name) for stage in stages},
            {stage.name: {each.name: each.table for each in folder.artifacts(stage)} for stage in stages},
            record.gate.outcome if record.gate else None,
            folder.findings(),
            record.conclusion,
        )


def compose(
    model: Any, methods: Choice | Sequence[Choice], evaluators: Choice | Sequence[Choice] | None, **config: Any
) -> dict[str, Any]:
    """The config that the command line would compose from the same choices."""
    from omegaconf import OmegaConf

    root: Any = OmegaConf.load(CONF / "config.yaml")
    groups = {group: name for entry in root.pop("defaults")[1:] for group, name in entry.items()}
    del root["hydra"]
    defaults: Any = OmegaConf.to_container(root, resolve=True)
    chain = _chain("method", methods)
    chosen = {
        "model": _choose("model", model, "hf", "name_or_path"),
        "dataset": _choose("dataset", config.pop("dataset", groups["dataset"]), "file", "path"),
        "corpus": _choose("corpus", config.pop("corpus", groups["corpus"]), "file", "path"),
        "logger": _choose("logger", config.pop("logger", groups["logger"]), "wandb", "name"),
        "method": chain,
        "evaluator": _chain("evaluator", default_evaluators(chain) if evaluators is None else evaluators),
    }
    return merged(defaults, _plain(chosen | config))


def _choose(group: str, choice: Any, other: str, location: str) -> dict[str, Any]:
    """A shipped name, a dict of options, or the `location` of an `other` one."""
    if isinstance(choice, Mapping):
        name = choice.get("name", "served" if choice.get("base_url") else other)
        is_own_dataset = group == "dataset" and name not in choices(group)
        return preset(group, other if is_own_dataset else name) | dict(choice)
    if choice not in choices(group) and (group == "model" or Path(choice).exists() or Path(choice).suffix):
        return preset(group, other) | {location: choice}
    return preset(group, str(choice))


def _chain(group: str, entries: Choice | Sequence[Choice]) -> dict[str, Any]:
    chain: dict[str, Any] = {}
    several = isinstance(entries, Iterable) and not isinstance(entries, str | Mapping)
    listed: Any = entries if several else [] if entries is None else [entries]
    for entry in listed:
        for name, changes in _named(group, entry).items():
            if name in chain:
                raise ConfigError(f"The {group} {name} is listed twice. List it once.")
            shipped = {name: {}} if "_target_" in changes else preset(group, name)
            chain |= {key: merged(options, dict(changes)) for key, options in shipped.items()}
    return chain


def _named(group: str, entry: Any) -> dict[str, Mapping[str, Any]]:
    """One choice as `{name: options}`."""
    if isinstance(entry, str):
        return {entry: {}}
    if isinstance(entry, Mapping):
        return {name: each if isinstance(each, Mapping) else _options(group, each) for name, each in entry.items()}
    options = _options(group, entry)
    title = options["_target_"].__name__
    shipped = {name.replace("_", ""): name for name in choices(group)}
    return {shipped.get(title.lower(), re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", title).lower()): options}


def _options(group: str, component: Any) -> dict[str, Any]:
    """The options from which the plan makes an equal object."""
    from evenhand.component import Component

    if isinstance(component, type) and issubclass(component, Component):
        return {"_target_": component}
    if not isinstance(component, Component):
        raise ConfigError(
            f"{component!r} cannot be used as the {group}. Give a name, {{name: {{option: value}}}}, or an object "
            f"of a subclass of evenhand.component.{group.title()}."
        )
    if others := sorted(set(vars(component)) - {each.name for each in fields(component)}):
        raise ConfigError(
            f"{type(component).__name__}.{others[0]} is not an option, so it could not be recorded. Make it an "
            "annotated field, and decorate the class with evenhand.options.options."
        )
    return {"_target_": type(component), **asdict(component)}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _can_be_saved(given: Any) -> bool:
    from evenhand.backends.local.attachments import adapter_layers, without_wrapper
    from evenhand.backends.local.merging import can_merge

    network = without_wrapper(given)
    return not hasattr(network, "get_output_embeddings") or not adapter_layers(network) or can_merge(network)


@contextmanager
def _borrowed(given: Any, tokenizer: Any, changed: bool, in_place: bool, saved: bool) -> Iterator[Model]:
    """The caller's model or a copy. One with adapters is also copied if it is to be `saved`, as a plain checkpoint."""
    from evenhand.backends.local import Model
    from evenhand.backends.local.attachments import adapter_layers, without_wrapper
    from evenhand.backends.local.merging import can_merge, merge_adapters

    network = without_wrapper(given)
    if not hasattr(network, "get_output_embeddings") or network.get_output_embeddings() is None:
        raise ConfigError("The model has no language-model head. Load it with AutoModelForCausalLM or ForMaskedLM.")
    modes = [(module, module.training) for module in network.modules()]
    copied, adapted = changed and not in_place, bool(adapter_layers(network))
    if adapted and changed and in_place and (saved or network is not given):
        raise ConfigError(
            "Changing this model in place would mean merging its adapter away. Leave out in_place, or pass the "
            "result of merge_and_unload()."
        )
    merged = adapted and (copied or saved)
    if merged and not can_merge(network):
        raise ConfigError(
            "This model's adapter cannot be merged, as it lies on quantized weights. "
            "The model can be measured as it is, with no method and save_model=False."
        )
    if copied or merged:
        network, tokenizer = copy.deepcopy((network, tokenizer))
    if merged:
        merge_adapters(network)
    try:
        yield Model(network, tokenizer)
    finally:
        for module, training in modes:
            module.training = training
