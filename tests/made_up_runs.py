"""Run folders with invented figures, written through the real statistics and storage code."""

from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.pipeline.gate import judge
from evenhand.results.artifact import Artifact, Plot
from evenhand.results.folder import RunFolder
from evenhand.results.record import BASE, ModelRecord, RunRecord, StageRecord, StepRecord
from evenhand.stats import Metric, by_group, mean, share, tabulate
from evenhand.stats.judgement import judge_stage
from evenhand.support.hashing import digest

STEREOTYPE = Metric("stereotype_pct", "sentence likelihood", "bias", ideal=50, margin=2)
GAP = Metric("likelihood_gap", "sentence likelihood", "bias", ideal=0, margin=0.05)
TIES = Metric("tie_pct", "sentence likelihood", "descriptive")
PERPLEXITY = Metric("perplexity", "512-token windows", "capability", None, "lower", margin=1, budget=10, relative=True)


def pairs(sizes=None):
    """In each group exactly four pairs in five favour the stereotype, and every fourth pair is marked as edited."""
    sizes = sizes or {"age": 200, "gender": 200, "religion": 20}
    groups = [name for name, size in sizes.items() for _ in range(size)]
    position = np.arange(len(groups))
    gaps = np.random.default_rng(0).uniform(0.2, 2, len(groups)) * np.where(position % 5 == 0, -1, 1)
    return pd.DataFrame({"group": groups, "gap": gaps, "edited": position % 4 == 0})


def flipped(items, where):
    """The pairs after a method that turned the chosen ones against the stereotype."""
    return items.assign(gap=items["gap"].mask(where, -items["gap"].abs()))


def measure(items, perplexity=20.0, subsets=True):
    """Estimates by evaluator. With `perplexity=None`, no capability evaluator ran."""
    parts = {"all": items}
    if subsets:
        parts |= {"edited": items[items["edited"]], "untouched": items[~items["edited"]]}
    estimates = {
        "pairs": [
            replace(estimate, subset=subset)
            for subset, part in parts.items()
            for group, rows in by_group(part, "group")
            for estimate in (
                share(STEREOTYPE, group, rows["gap"] > 0),
                mean(GAP, group, rows["gap"]),
                share(TIES, group, rows["gap"] == 0),
            )
        ]
    }
    if perplexity is not None:
        articles = pd.Series(perplexity + np.linspace(-3, 3, 30))
        estimates["perplexity"] = [mean(PERPLEXITY, "all", articles)]
    return estimates


def metrics(stages):
    return pd.concat(
        [tabulate(name, each, None if name == BASE else stages[BASE]) for name, each in stages.items()],
        ignore_index=True,
    )


def ranking(sentences):
    ranks = np.arange(1, len(sentences) + 1)
    table = pd.DataFrame({"rank": ranks, "sentence": sentences, "score": 3 / ranks})
    plot = Plot("rank", ("score",), "degree of bias", mark_x=3, mark_label="selected")
    return Artifact("ranking", "Sentences by degree of bias", table, "The top ones were edited.", True, (plot,))


def write_run(path, stages, artifacts=(), stage_warnings=(), weights=None, harms=(), **fields):
    """`stages` maps each name, `base` first, to its estimates. `weights` maps it to a fingerprint.

    `harms` are those of each later stage, and `fields` go into the record.
    """
    folder = RunFolder(path)
    records = []
    for name, estimates in stages.items():
        folder.write_estimates(name, estimates)
        record = StageRecord(name=name, fingerprint=(weights or {}).get(name, f"weights of {name}"))
        if name != BASE:
            folder.write_artifacts(name, artifacts)
            record.method, record.changed = name, ["layers.3.mlp.down_proj.weight"]
            record.harms = list(harms)
            record.facts = {"Edits applied": 30, "Median probability ratio": 0.123456}
            record.artifacts, record.warnings = [each.describe() for each in artifacts], list(stage_warnings)
        records.append(record)
    if stages:
        folder.write_metrics(metrics(stages))
    defaults = {
        "status": "finished",
        "experiment": "5e1f00d",
        "config": {"dataset": {"name": "invented"}, "seed": 7},
        "model": ModelRecord(name="tiny", name_or_path="nobody/tiny", revision="abc123", kind="causal"),
        "started": "2026-01-01T10:00:00+00:00",
        "versions": {"evenhand": "0.1.0"},
        "data": {"pairs.csv": "9f" * 32},
        "steps": [
            StepRecord(name=f"{name}/pairs", seconds=12.34, peak_memory_mb=812.4, cached=False) for name in stages
        ],
    }
    folder.write_record(RunRecord(stages=records, **{**defaults, **fields}))
    return folder


def scored(favoured, perplexity=20.0, size=100, metric=STEREOTYPE, group="all"):
    """Estimates in which the first `favoured` of `size` pairs favour the stereotype."""
    estimates = {"pairs": [share(metric, group, pd.Series(np.arange(size) < favoured))]}
    if perplexity is not None:
        estimates["perplexity"] = [mean(PERPLEXITY, "all", pd.Series(perplexity + np.linspace(-3, 3, 30)))]
    return estimates


def write_job(
    path, stages, *, seed=0, model="tiny", dataset="invented", method=None, config=None, weights=None, **fields
):
    """A run with a whole config, as in a sweep. `method` maps names to options, and `config` replaces other keys.

    Unless `weights` says otherwise, a model's name decides its base weights, and every later stage has its own.
    """
    method = {name: {} for name in stages if name != BASE} if method is None else method
    evaluators = stages.get(BASE) or ("pairs", "perplexity")
    config = {
        "model": {"name": model, "name_or_path": f"nobody/{model}", "dtype": "auto"},
        "dataset": {"name": dataset, "path": None},
        "corpus": {"name": "auto", "path": None},
        "method": {name: {"_target_": f"invented.{name}", **options} for name, options in method.items()},
        "evaluator": {name: {"_target_": f"invented.{name}", "limit": None} for name in evaluators},
        "seed": seed,
        "cache_dir": str(path),
        **(config or {}),
    }
    weights = {name: digest(model) if name == BASE else digest(str(path), name) for name in stages} | (weights or {})
    record = ModelRecord(name=model, name_or_path=f"nobody/{model}")
    return write_run(path, stages, weights=weights, config=config, model=record, **fields)


def gate_of(estimates, reference):
    """The gate's outcome from figures alone."""
    return judge("s", estimates, reference, judge_stage("s", estimates, reference, {})[1])
