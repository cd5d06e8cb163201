"""Fine-tune a copy of the stage on each task, with the same seeds at every stage, and score its dev set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from evenhand.backends.counting import Counting
from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.errors import ConfigError
from evenhand.evaluators.glue.classifier import FineTune, predictions, predictions_work
from evenhand.evaluators.glue.metrics import with_rest
from evenhand.evaluators.glue.tasks import TASKS, Splits, load_splits, task_name
from evenhand.evaluators.validity import check_known
from evenhand.models import Kind, ModelInfo, Part
from evenhand.options import options
from evenhand.stats import Estimate, Metric, jackknife, share
from evenhand.support.hashing import derive_seed

MEANINGS = {
    "score": "The mean score over the tasks, out of 100, of a copy of the model that was fine-tuned on each.",
    "acc": "The percentage of the task's examples that a fine-tuned copy labels correctly.",
    "f1": "How well a fine-tuned copy finds the positive examples without false alarms, out of 100.",
    "mcc": "The correlation of a fine-tuned copy's labels with the right ones, where 0 is chance and 100 is perfect.",
    "pearson": "The correlation of a fine-tuned copy's scores with the right ones, where 100 is perfect.",
    "spearman": "How well a fine-tuned copy puts the examples in the right order, where 100 is perfect.",
}


@options
class Glue(Evaluator):
    tasks: str | tuple[str, ...]
    """Either `all`, or a list of any of `cola`, `sst2`, `mrpc`, `stsb`, `qqp`, `mnli`, `qnli`, `rte` and `wnli`, which
    are the tasks to fine-tune on."""
    tuning: FineTune
    """These options control the fine-tune on each task."""
    repeats: PositiveInt
    """The number of fine-tunes on each task, whose figures are averaged. Every stage gets the same seeds."""
    train_limit: PositiveInt | None
    """The number of training rows of each task. With null, all are used."""
    budget: PositiveFloat
    """The points of `score`, the mean over tasks, that a stage may lose before it is degraded."""
    margin: PositiveFloat
    """The largest change in a score that counts as none, in points."""
    limit: PositiveInt | None
    """The number of dev rows of each task. With null, all are scored."""

    kinds: ClassVar[tuple[Kind, ...]] = ("masked",)
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget", "tasks")

    def needs(self) -> tuple[Part, ...]:
        return ()

    def load(self, model: ModelInfo, data: Data) -> list[Splits]:
        if model.packed:
            raise ConfigError("Quantized weights cannot be fine-tuned. Measure this model with perplexity.")
        typed = [self.tasks] if isinstance(self.tasks, str) else list(self.tasks)
        if not typed:
            raise ConfigError("tasks is empty. Name one, as in tasks=[cola,rte] or tasks=all.")
        names = TASKS if typed == ["all"] else dict.fromkeys(map(task_name, typed))
        tasks = [load_splits(name, data, self.train_limit, self.limit) for name in names]
        for task in tasks:
            check_known(model, task.dev["first"].tolist(), f"dev rows of {task.name}")
        return tasks

    def measure(self, model: Any, inputs: list[Splits], context: Context) -> pd.DataFrame:
        def fine_tuned(task: Splits, repeat: int) -> pd.DataFrame:
            seed = derive_seed(context.seed, task.name, repeat)

            def compute(scratch: Path) -> pd.DataFrame:
                if isinstance(model, Counting):  # it has no weights to train
                    model.note(lambda counter: predictions_work(counter, task.train, task.dev, self.tuning))
                    return pd.DataFrame({"predicted": model.rng.permutation(task.dev["label"])})
                classes = len(TASKS[task.name].classes)
                found = predictions(model, task.train, task.dev, classes, self.tuning, seed, scratch)
                return pd.DataFrame({"predicted": found})

            predicted = context.cached((task, self.tuning, seed), compute, costly=True)
            rows = task.dev[["id", "group", "label"]].join(predicted)
            unit = task.name + "/" + rows["id"]
            return rows.assign(id=unit + f"/{repeat}", unit=unit, task=task.name, repeat=repeat, extent=task.extent)

        return pd.concat([fine_tuned(task, n) for task in inputs for n in range(self.repeats)], ignore_index=True)

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        answers = items.groupby(["task", "repeat"], sort=False)["predicted"].nunique()
        stuck = answers[answers == 1].index.unique("task")
        parts = items.loc[items["extent"] != "", ["task", "extent"]].drop_duplicates().values
        return [f"A fine-tune on {task} gives every row one answer, so it learnt nothing." for task in stuck] + [
            f"This is not the whole of {task}: {extent}." for task, extent in parts
        ]

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        how = f"{self.tuning}, {self.repeats} seed(s)"
        weights = 1 / items.groupby("task")["group"].nunique() / items["task"].nunique()
        each_task, score, changes = [], 0.0, []
        for group, rows in items.groupby("group", sort=False):
            task, extent = rows["task"].iloc[0], rows["extent"].iloc[0]
            runs = [run.set_index("unit") for _, run in rows.groupby("repeat")]
            change = pd.Series(0.0, runs[0].index)
            for name in TASKS[task].metrics:
                values = np.mean([with_rest(name, *run[["label", "predicted"]].to_numpy().T) for run in runs], axis=0)
                metric = self._metric(name, f"{how}; {extent}" if extent else how)
                if name == "acc" and len(runs) == 1:
                    each_task.append(share(metric, group, runs[0]["label"] == runs[0]["predicted"]))
                else:
                    each_task.append(jackknife(metric, group, values[0], pd.Series(values[1:], runs[0].index)))
                weight = weights[task] / len(TASKS[task].metrics)
                score, change = score + weight * values[0], change + weight * (values[1:] - values[0])
            changes.append(change)
        extents = items.drop_duplicates("task")
        parts = ", ".join(task + " (part)" * bool(extent) for task, extent in extents[["task", "extent"]].values)
        # Only the mean has a budget: one small task would exceed it by chance.
        yield jackknife(self._metric("score", f"{how}; {parts}", self.budget), "all", score, score + pd.concat(changes))
        yield from each_task

    def _metric(self, name: str, protocol: str, budget: float | None = None) -> Metric:
        least = 0 if name in ("acc", "f1") else -100
        return Metric(
            name,
            protocol,
            "capability",
            direction="higher",
            margin=self.margin,
            budget=budget,
            least=least,
            most=100,
            gated=name == "score",
            meaning=MEANINGS[name],
            title="the score on language-understanding tasks",
            scale="points",
        )
