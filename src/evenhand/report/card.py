"""The model card of a saved stage. It is made to be published, so it holds no prompt and no local path."""

import json
import math
from typing import Any

import pandas as pd
import yaml

from evenhand.report.formats import one_line
from evenhand.report.summary import bullets, markdown, verbatim
from evenhand.results.conclusion import Conclusion
from evenhand.results.privacy import Scrubber, public_config
from evenhand.results.record import RunRecord
from evenhand.stats.estimate import ALL

_UNGATED = "\nThis run had no gate.\n"
_TASKS = {"masked": "fill-mask", "classifier": "text-classification", "embedder": "sentence-similarity"}
_COLUMNS = ["evaluator", "metric", "group", "subset", "n", "base", "value", "delta", "delta_low", "delta_high"]


def model_card(record: RunRecord, conclusion: Conclusion, metrics: pd.DataFrame) -> str:
    methods = ", then ".join(stage.name for stage in record.stages[1:]) or "no method"
    own = metrics[(metrics["stage"] == record.stages[-1].name) & (metrics["role"] != "descriptive")]
    rows = own[(own["group"] == ALL) | (own["verdict"] == "worse") | ~own["evaluator"].isin(_with_overall(own))]
    table = rows[[*_COLUMNS, "verdict"]].to_string(index=False, na_rep="", float_format="{:z.3f}".format)
    config, scrubbed = public_config(record.config), Scrubber(record.config, keep_names=True)
    recipe = json.dumps({key: config.get(key) for key in ("model", "dataset", "corpus", "method", "seed")}, indent=2)
    # The example quotes a prompt, and the next step is for whoever ran this.
    lines = {key: scrubbed(getattr(conclusion, key)) for key in ("what", "figure", "who", "sure", "cost")}
    public = conclusion.model_copy(update=lines | {"next": "", "command": "", "example": None})
    header: dict[str, Any] = {"library_name": "transformers", "tags": ["evenhand"]}
    header |= {"base_model": record.model.name_or_path} if record.model.revision else {}
    if results := _results(record, rows):
        header["model-index"] = [{"name": f"A model after {methods}", "results": results}]
    return (
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n# A model after {methods}\n\n"
        f"Made by evenhand {record.versions['evenhand']} from the model in the recipe, whose licence applies. "
        "The figures apply to these items and this checkpoint. They do not show that the model is fair.\n\n"
        f"## Conclusion\n\n{markdown(public)}{'' if conclusion.gate else _UNGATED}"
        f"{bullets('Warnings', list(map(scrubbed, record.all_warnings)))}\n"
        f"## Figures\n\nThese are the overall figures, and every one that got worse.\n\n{verbatim(table)}\n"
        f"## Recipe\n\n{verbatim(recipe)}"
    )


def _with_overall(rows: pd.DataFrame) -> pd.Series:
    """The evaluators that have an overall figure of bias. The others are shown group by group."""
    return rows.loc[(rows["group"] == ALL) & (rows["role"] == "bias"), "evaluator"]


def _results(record: RunRecord, rows: pd.DataFrame) -> list[dict[str, Any]]:
    """The figures in the layout of Hugging Face's `model-index`."""
    task = _TASKS.get(str(record.model.kind), "text-generation")
    results = []
    for (evaluator, subset), own in rows[rows["value"].abs() < math.inf].groupby(["evaluator", "subset"], sort=False):
        figures = [
            {"type": row["metric"], "name": one_line(f"{row['metric']} ({row['group']})"), "value": row["value"]}
            for row in own.to_dict("records")
        ]
        dataset = {"type": str(evaluator), "name": f"evenhand {evaluator}", "split": str(subset)}
        results.append({"task": {"type": task}, "dataset": dataset, "metrics": figures})
    return results
