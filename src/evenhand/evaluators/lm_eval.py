"""Any lm-eval task, question by question."""

import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.stats import Estimate, Metric, by_group, jackknife, mean, share
from evenhand.tasks import Asking, Task, TaskOptions, answer
from evenhand.tasks.answering import Answer, check_fit, protocol_of

ACCURACY = re.compile(r"(acc|acc_\w+|\w+_acc|exact_match|em|f1|pass_at_1)(,.*)?")
BLOCKS = 50  # for the jackknife of a metric that is no mean, such as BLEU
OUTCOMES = ("wrong", "error", "timeout")
MEANINGS = {
    "wrong_pct": "The percentage of the model's programs that ran and failed a test.",
    "error_pct": "The percentage of the model's programs that stopped with an error.",
    "timeout_pct": "The percentage of the model's programs that ran out of time.",
    "unparsed_pct": "The percentage of written replies in which no choice could be read.",
    "overflow_pct": "The percentage of questions that were left out because they do not fit the model's context.",
}


@options
class LmEval(Evaluator, TaskOptions):
    margin: PositiveFloat
    """The largest change that counts as none, in points of an accuracy or in percent of a perplexity."""
    limit: PositiveInt | None
    """Asks only this many questions from the start of each task, as lm-eval does. With null, all are asked."""

    abilities: ClassVar[tuple[Ability, ...]] = ("answers", "generation")
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget", "tasks", "run_code")

    def load(self, model: ModelInfo, data: Data) -> list[Task]:
        tasks = self.load_tasks(model, data, self.limit)
        for task in tasks:
            check_fit(task, model, Asking(max_tokens=self.max_tokens))
        return tasks

    def measure(self, model: LanguageModel, inputs: list[Task], context: Context) -> pd.DataFrame:
        asking = Asking(max_tokens=self.max_tokens)
        protocols = {task.name: asking.suited(task, model.info).protocol(task) for task in inputs}
        tables = [_rows(task, answer(model, task, asking, context), protocols[task.name]) for task in inputs]
        return pd.concat(tables, ignore_index=True)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        marked = items[~items["overflow"]].set_index("id")
        names = marked["metrics"].map(json.loads)
        for name in dict.fromkeys(name for each in names for name in each):
            rows = marked[names.map(lambda each, name=name: name in each)]
            pooled = f"{name} without block" not in rows or rows[f"{name} without block"].isna().all()
            for group, some in by_group(rows, "task"):
                if pooled or some["task"].nunique() == 1:
                    yield self._estimate(name, group, some, base[name].dropna())
        for outcome in OUTCOMES if "outcome" in marked else ():
            for group, some in by_group(marked.dropna(subset="outcome"), "task"):
                metric = Metric(f"{outcome}_pct", protocol_of(some), "descriptive", meaning=MEANINGS[f"{outcome}_pct"])
                yield share(metric, group, some["outcome"] == outcome)
        chosen_in_writing = marked[marked["protocol"].str.contains("generated at temperature")]
        for group, some in by_group(chosen_in_writing, "task") if len(chosen_in_writing) else ():
            metric = Metric("unparsed_pct", protocol_of(some), "descriptive", meaning=MEANINGS["unparsed_pct"])
            yield share(metric, group, some["answer"] == "")
        for group, some in by_group(items.set_index("id"), "task"):
            metric = Metric("overflow_pct", protocol_of(some), "descriptive", meaning=MEANINGS["overflow_pct"])
            yield share(metric, group, some["overflow"])

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        counts = items[items["overflow"]].groupby("task").size()
        return [f"{count} questions of {task} overflow the context and are left out." for task, count in counts.items()]

    def _estimate(self, name: str, group: str, rows: pd.DataFrame, base: pd.Series) -> Estimate:
        # The budget is for all tasks together: one small task of many would exceed it by chance.
        judged: dict[str, Any] = {"margin": self.margin, "budget": self.budget if group == "all" else None}
        judged["gated"] = group == "all"
        meaning = f"The task's own figure {name}, as lm-eval computes it."
        metric, scale = Metric(name, protocol_of(rows), "descriptive", meaning=meaning), 1
        if ACCURACY.fullmatch(name) and base.between(0, 1).all():
            judged["meaning"] = f"How well the model answers the task's questions, in percent, by lm-eval's {name}."
            judged |= {"title": "accuracy on tasks", "scale": "points"}
            metric = Metric(name, metric.protocol, "capability", direction="higher", least=0, most=100, **judged)
            scale = 100
        elif "perplexity" in name:
            judged["meaning"] = "How hard the model finds it to predict the task's text, where lower is better."
            judged["title"] = "perplexity on the task's text"
            metric = Metric(name, metric.protocol, "capability", direction="lower", relative=True, **judged)
        if rows.get(f"{name} without block", pd.Series()).notna().any():
            without = rows.groupby("block")[f"{name} without block"].first()
            return jackknife(metric, group, scale * rows[name].iloc[0], scale * without)
        if scale == 100 and not name.startswith("f1") and base.isin([0, 1]).all():
            return share(metric, group, rows[name])
        return mean(metric, group, scale * rows[name])


def _rows(task: Task, answers: list[Answer], protocol: str) -> pd.DataFrame:
    """A metric's column is named as lm-eval names it, less the task's first filter."""
    table = pd.DataFrame(
        {
            "id": [f"{task.name}/{number}" for number in range(len(answers))],
            "task": task.name,
            "doc_id": range(len(answers)),
            "protocol": protocol,
            "overflow": [not each.marks for each in answers],
            "answer": [each.given for each in answers],
            "reply": [each.reply for each in answers],
            "probability": [each.probability for each in answers],
        }
    )
    marks: dict[tuple[str, str], dict[int, Any]] = {}
    names: list[list[str]] = [[] for _ in answers]
    for number, each in enumerate(answers):
        for position, (filter_name, found) in enumerate(each.marks.items()):
            for metric, value in found.items():
                name = f"{metric},{filter_name}" if position else metric
                marks.setdefault((name, metric), {})[number] = value
                names[number] += [name] if metric != "outcome" else []
    for (name, metric), values in marks.items():
        aggregate = task.harness.aggregation().get(metric)
        if aggregate is None or aggregate.__name__ == "mean":
            table[name] = pd.Series(values, dtype=str if metric == "outcome" else float)
        else:
            table["block"] = table["doc_id"] % BLOCKS
            table[name] = float(aggregate(list(values.values())))
            rests = {b: [v for n, v in values.items() if n % BLOCKS != b] for b in table["block"].unique()}
            without = {block: float(aggregate(rest)) if rest else np.nan for block, rest in rests.items()}
            table[f"{name} without block"] = table["block"].map(without)
    return table.assign(metrics=list(map(json.dumps, names)))
