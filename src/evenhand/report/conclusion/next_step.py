"""What to do after a run: advice, and a command that works for this model, where there is one."""

import re
import shlex
from collections.abc import Sequence
from typing import Any

from evenhand.report.formats import listed
from evenhand.results.folder import RunFolder
from evenhand.results.record import RunRecord
from evenhand.support.presets import choices, preset

MORE = 4  # times the items, which halves an interval
# By an evaluator's class, the run that trains against the bias that it finds, and tests on held-out items.
_REMEDIES = {
    "Occupations": "experiment=debias_occupations",
    "Winogender": "experiment=debias_occupations",
    "Pairs": "experiment=debias_benchmark",
    "StereoSet": "experiment=debias_benchmark dataset=stereoset",
    "Decisions": "dataset=decisions method=equalize evaluator=[decisions,perplexity] evaluator.perplexity.limit=40",
}
_PRUNING = ("magnitude", "wanda", "sparsegpt")
_WITH_WEIGHTS = ("causal", "masked")
_TRAINABLE = (*_WITH_WEIGHTS, "classifier", "embedder")

Advice = tuple[str, str]  # the words, and a command or nothing


def after_audit(record: RunRecord, biased: str, undecided: Sequence[str]) -> Advice:
    """`biased` is the evaluator with the strongest finding, if any, and `undecided` those that need more items."""
    options, model = _options(record, "evaluator").get(biased, {}), _model(record)
    remedy = _REMEDIES.get(str(options.get("_target_")).rpartition(".")[2])
    shipped = preset("evaluator", "decisions")["decisions"]  # the remedy trains on these prompts, and on no others
    usual = all(options.get(key, shipped[key]) == shipped[key] for key in ("templates", "answers"))
    if (own := _on_own_data(options, record)) and record.model.kind in _TRAINABLE and (command := _again(record, own)):
        return "Try to train this bias away on a part of your data, with a test on the rest.", command
    if remedy and model and record.model.kind in _WITH_WEIGHTS and usual:
        return "Try to train this bias away, with a test on held-out items.", _command(*remedy.split(), *model)
    if not biased and (step := _more_items(record, undecided)):
        return step
    if not biased and model and record.model.kind in _WITH_WEIGHTS and not record.config.get("pick_evaluators"):
        return "Test the model for more kinds of bias.", _command("experiment=audit", *model)
    return _every_figure(record)


def _on_own_data(options: dict[str, Any], record: RunRecord) -> dict[str, Any]:
    """The arguments that add a repair to an audit of the user's own templates or labelled file."""
    if str(options.get("_target_")).endswith("ErrorRates"):
        return {"dataset.held_out": record.config["dataset"].get("held_out") or 0.5, "method": "equalize"}
    is_own = options.get("outcome") == "score" or "." in str(options.get("templates"))
    trains = str(options.get("_target_")).endswith("Decisions") and options.get("outcome") != "number"
    return {"dataset": "decisions", "method": "equalize"} if trains and is_own else {}


def after_change(folder: RunFolder, record: RunRecord, verdict: str, undecided: Sequence[str]) -> Advice:
    gate, model = record.gate and record.gate.outcome, _model(record)
    if verdict in ("worse", "degraded"):
        advice, command = _recovered(record) or _milder(record) or _every_figure(record)
        return f"Do not ship this model. {advice}", command
    if (gate == "cannot tell" or (not gate and verdict == "inconclusive")) and undecided:
        advice, command = _every_figure(record)
        return _more_items(record, undecided) or (f"No limit can be raised to settle this. {advice}", command)
    # The gate and the audit that are suggested below are for language models.
    if any(each.get("outcome") == "score" or "positive" in each for each in _options(record, "evaluator").values()):
        advice = "Before you ship the model, gate this run, to rule out harm to any group."
        return _every_figure(record) if gate else (advice, _again(record, {"gate": "true"}))
    if not (record.config.get("save_model") and record.model.kind in _WITH_WEIGHTS and record.arguments is not None):
        return _every_figure(record)
    saved = _for_hydra(str(folder.path / "model"))
    if gate:
        advice = "The gate compared the model with its base. To see what bias they share, audit it."
        return advice, _command("experiment=audit", "model=hf", f"model.name_or_path={saved}")
    picking = ["pick_evaluators=true"] * (record.model.kind != "causal")
    candidate = ["method=checkpoint", f"method.checkpoint.name_or_path={saved}", "save_model=false"]
    advice = "Before you ship the model, check that it harms no other group."
    return advice, _command("experiment=release_gate", *model, *candidate, *picking)


def _every_figure(record: RunRecord) -> Advice:
    command = _again(record, {"show_table": "true"})
    return "Read every figure in the report, or print them." if command else "Read every figure in the report.", command


def _more_items(record: RunRecord, evaluators: Sequence[str]) -> Advice | None:
    changes = {
        f"evaluator.{name}.{key}": MORE * options[key]
        for name, options in _options(record, "evaluator").items()
        for key in ("limit", "names")
        if name in evaluators and isinstance(options.get(key), int)
    }
    if not changes:
        if not any(_on_own_data(_options(record, "evaluator").get(name, {}), record) for name in evaluators):
            return None
        return "Add rows to your file, above all for its smallest groups. Four times as many halve each interval.", ""
    command = _again(record, changes)
    advice = f"Run it again with more items{f', by raising {listed(changes)}' * (not command)}."
    own = (_options(record, "evaluator").get(name, {}).get("people") for name in evaluators)
    return advice + " If your own files have no more, add templates and names to them." * any(own), command


def _recovered(record: RunRecord) -> Advice | None:
    """A compression that fails can be tuned back towards its base, and keeps its size."""
    methods, sizes = list(_options(record, "method")), [each.footprint for each in record.stages]
    if "recover" in methods or not (sizes[0] and sizes[-1]) or sizes[0].bits < 16:
        return None
    is_gguf = str(_options(record, "method")[methods[-1]].get("name_or_path")).lower().endswith(".gguf")
    if is_gguf or not (sizes[-1].bits < 16 or (methods[-1] in _PRUNING and sizes[-1].sparsity > sizes[0].sparsity)):
        return None
    command = _again(record, {"method": f"[{','.join(methods)},recover]"})
    return "Add the method recover, which tunes it back towards its base and keeps its size.", command


def _milder(record: RunRecord) -> Advice | None:
    changes: dict[str, Any] = {}
    for name, options in _options(record, "method").items():
        if name in ("rtn", "gptq", "awq") and options.get("bits", 8) < 8:
            changes[f"method.{name}.bits"] = 8
        for key in ("sparsity", "strength"):
            if isinstance(options.get(key), float):
                changes[f"method.{name}.{key}"] = options[key] / 2
    command = _again(record, changes)
    settings = listed(f"{key}={value}" for key, value in changes.items())
    return (f"Try a milder setting{f': {settings}' * (not command)}.", command) if changes else None


def _options(record: RunRecord, group: str) -> dict[str, dict[str, Any]]:
    return record.config.get(group) or {}


def _again(record: RunRecord, changes: dict[str, Any]) -> str:
    """The run's own command with these changes. A run from Python has none."""
    if record.arguments is None:
        return ""
    kept = [each for each in record.arguments if each.partition("=")[0].lstrip("+") not in changes]
    return _command(*kept, *(f"{key}={value}" for key, value in changes.items()))


def _model(record: RunRecord) -> list[str]:
    """The arguments that choose this run's model. There are none for a model in memory."""
    config = record.config.get("model") or {}
    if config.get("name") not in choices("model") or not config.get("name_or_path"):
        return []
    shipped = preset("model", config["name"])
    own = {key: value for key, value in config.items() if value not in (None, "auto", shipped.get(key))}
    if any(isinstance(value, dict) for value in own.values()):  # a server's client, which one line would not hold
        return []
    return [f"model={config['name']}", *(f"model.{key}={_for_hydra(value)}" for key, value in own.items())]


def _for_hydra(value: Any) -> str:
    plain = not isinstance(value, str) or re.fullmatch(r"[\w./:~-]+", value)
    return str(value) if plain else "'{}'".format(value.replace("'", r"\'"))


def _command(*arguments: str) -> str:
    return shlex.join(["evenhand", *arguments])
