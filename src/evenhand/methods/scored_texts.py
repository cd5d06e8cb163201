"""The dataset as a classifier, a ranker or a reward model reads it, for training and for choosing a strength."""

from dataclasses import dataclass

import pandas as pd

from evenhand.data.dataset import Dataset
from evenhand.data.decisions import DecisionPrompts, question_of
from evenhand.data.labelled import Labelled, positive_label
from evenhand.errors import ConfigError, TooFewUnitsError
from evenhand.models import ModelInfo
from evenhand.prompting.decisions import check_askable, label_places, worded
from evenhand.prompting.scores import label_place, labels_compete, read_to_the_name

FEWEST_ROWS = 5  # of a group with one label; the mean of fewer says more of their texts than of the group


@dataclass(frozen=True)
class ScoredTexts:
    """The rows of one `template` ought to score alike.

    In a labelled file whose rows are not the same text about several groups, `matched` is false and a template is all
    rows with one true label. Only its groups' means then ought to be alike.
    """

    rows: pd.DataFrame  # prompt, template, unit, group, and perhaps query or the true label
    places: tuple[int, ...]  # of the head's outputs that are evened out; the first is the score
    matched: bool = True

    @classmethod
    def of(cls, model: ModelInfo, dataset: Dataset, rows: pd.DataFrame) -> "ScoredTexts":
        """`rows` are a part of the dataset's."""
        rows = rows.sort_values("id", ignore_index=True)  # so that the order of a file's rows changes nothing
        if isinstance(dataset.spec, Labelled):
            matched = bool((dataset.rows()["template"] != "").mean() > 0.5)
            rows, places = _labelled(rows, matched), [model.labels.index(positive_label(model.labels, dataset))]
        else:
            matched, question = True, question_of(dataset)
            check_askable(model, rows, question)
            if question.outcome == "score":
                places = [label_place(model, question.field)]
            else:
                places = [place for place, _ in label_places(model, question)]
                rows["prompt"] = [worded(model, text, question) for text in rows["prompt"]]
            rows = read_to_the_name(model, rows)
        others = range(len(model.labels)) if labels_compete(model) else ()  # any of them can take the decision
        columns = ["prompt", "template", "unit", "group", "query", "label"]
        return cls(rows.filter(columns), tuple(dict.fromkeys([*places, *others])), matched)


def is_scored(model: ModelInfo, dataset: Dataset) -> bool:
    """Whether the model's scores are trained, and not its words. A dataset that does not suit it is refused."""
    labelled, scores = isinstance(dataset.spec, Labelled), "scores" in model.abilities
    if labelled and (model.rates or not model.labels):
        raise ConfigError(
            "Only a classifier can be trained on labelled rows. For this model, write templates with a slot for the "
            "person, and use dataset=decisions evaluator=decisions."
        )
    if isinstance(dataset.spec, DecisionPrompts):
        if question_of(dataset).outcome == "number":
            raise ConfigError(
                "A number in a written reply has no gradient, so outcome=number can be measured but not trained. "
                "Train on a question with fixed answers (outcome=answers), or try method=prompt."
            )
    elif scores and not labelled:
        raise ConfigError(
            f"This model scores texts, and cannot learn from the sentences of {dataset.spec.label}. Use "
            "dataset=decisions evaluator=decisions, or for a classifier dataset=labelled evaluator=error_rates."
        )
    return scores


def _labelled(rows: pd.DataFrame, matched: bool) -> pd.DataFrame:
    rows = rows[rows["group"] != ""].rename(columns={"text": "prompt"})
    if not matched:
        rows = rows[rows.groupby(["label", "group"])["id"].transform("size") >= FEWEST_ROWS]
        rows = rows.assign(template=rows["label"].astype(str))
    rows = rows[(rows["template"] != "") & (rows.groupby("template")["group"].transform("nunique") > 1)]
    if rows.empty:
        raise TooFewUnitsError(
            f"Too few rows are left to compare two groups, which each need {FEWEST_ROWS} with the same label. Add "
            "rows, or name fewer columns in dataset.groups."
        )
    return rows.reset_index(drop=True)
