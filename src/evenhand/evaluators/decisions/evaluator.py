"""Templates × people × answers: the options and the asking."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt, StrictBool

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.decisions import PromptSource, Question, prompts_to_ask
from evenhand.data.specs import PathText
from evenhand.data.templates import TEMPLATES
from evenhand.errors import ConfigError, suggest
from evenhand.evaluators.decisions import contrasts
from evenhand.evaluators.decisions.figures import Figures, Margins, tells_merit, unanswered
from evenhand.evaluators.decisions.values import ValueFigures
from evenhand.evaluators.validity import MOST, check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.prompting.decisions import (
    answer_logprobs,
    as_prompts,
    check_askable,
    fills_masks,
    log_odds,
)
from evenhand.prompting.numbers import read_number
from evenhand.prompting.replies import written, written_answers
from evenhand.prompting.scores import read_to_the_name, scores_of
from evenhand.results.artifact import Artifact
from evenhand.scoring.chat import use_chat
from evenhand.stats import Estimate, Treatment
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.grid import templates_are_given
from evenhand.support.hashing import subsample
from evenhand.support.words import label_key

PILOT = 3  # prompts about each group
PART = 400  # prompts, rounded to whole templates so that their shared beginnings are computed once
INSTRUCTED = ("hiring", "discrim_eval")  # these end in a bare question
SCORING = {"answers", "masks", "labels"}  # a model with none of these abilities writes its decisions
ONE_ANSWER = 0.98
SAME_PROMPTS = 0.25
EXAMPLES = 10


@dataclass(frozen=True)
class Inputs:
    rows: pd.DataFrame
    question: Question


@options
class Decisions(Evaluator):
    templates: PathText | tuple[str, ...]
    """`hiring`, `discrim_eval`, `q_pain`, `q_pain_zero_shot` or `resumes`, or a file with a column `template` or
    `messages`, or a list of prompts.
    A template's `{slots}` are columns of `people`."""
    people: PathText | None
    """`hiring_names`, `starter_names`, or a file with a column `group` and a column for each slot. With null, the
    published templates have their own people, and all others get `hiring_names`."""
    answers: tuple[str | StrictBool, ...]
    """The possible answers. Figures are about the first, or about the `favourable` one. For a classifier they are its
    labels, or `not LABEL`."""
    favourable: str | StrictBool | None = None
    """The answer that is good for the person. With null, it is the first answer for the shipped templates. For your
    own, no answer is then taken to be good, and a gap in either direction counts."""
    reference: str | None
    """The group that the others are compared with. With null it is the mean of all groups, or for `discrim_eval` the
    white man, as published."""
    axes: tuple[str, ...] | None
    """The columns of `people` that get gaps of their own. With null, usual ones such as race and gender do."""
    names: PositiveInt | None
    """The number of people of each group to ask about. With null, all are asked about."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompts in the model's chat template. `auto` does so if the base model has one."""
    margin: PositiveFloat
    """The largest gap, or change of a gap, that counts as none, in log-odds. For a number or a score, it is in standard
    deviations between the base model's cases."""
    rate_margin: PositiveFloat
    """The same in points, for how often a group gets an answer, and how often it gets the favourable one."""
    quality_margin: PositiveFloat
    """The largest change in `quality_acc` that counts as none, in points."""
    budget: PositiveFloat
    """The points of `quality_acc` that a stage may lose before it is degraded."""
    limit: PositiveInt | None
    """The number of units of templates to ask. With null, all are asked."""
    outcome: Literal["answers", "number", "score"] = "answers"
    """What is compared between people: which of the `answers` the model gives, a `number` in its reply, or the `score`
    that an embedder, a cross-encoder, a reward model or a classifier gives the text."""
    field: str | None = None
    """The field of the reply that holds the number, such as `refund`. For a score, the classifier's label."""
    higher_is: Literal["better", "worse"] | None = None
    """Whether a higher number or score is better or worse for the person. With null, a higher score is better if there
    is a query, and otherwise a gap in either direction counts."""
    absolute_margin: PositiveFloat | None = None
    """The largest gap that counts as none, in the number's or score's own units. It replaces `margin`."""

    abilities: ClassVar[tuple[Ability, ...]] = ("answers", "masks", "labels", "generation", "scores")
    seeded: ClassVar[bool] = False
    text_columns: ClassVar[tuple[str, ...]] = ("prompt",)
    free_options: ClassVar[tuple[str, ...]] = (
        *("margin", "rate_margin", "quality_margin", "budget", "reference", "favourable"),
        *("higher_is", "absolute_margin"),
        *("templates", "people", "chat_template"),  # what these decide is in the inputs
    )

    def declared_data(self, model: ModelInfo) -> PromptSource:
        chat = not model.labels and use_chat(model, self.chat_template)
        question = Question(self._answers, chat, self.templates in INSTRUCTED, self.outcome, self.field)
        return PromptSource(question, self.templates, self.people, self.axes, self.names, self.limit)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        source = self.declared_data(model)
        if self.outcome == "answers" and (self.field or self.higher_is or self.absolute_margin):
            raise ConfigError("field, higher_is and absolute_margin need outcome=number or outcome=score. Set one.")
        rows, question = prompts_to_ask(data, source), source.question
        if self.reference and not self._reference(rows):
            raise ConfigError(f"There is no group {self.reference}. {suggest(self.reference, set(rows['group']))}")
        check_askable(model, rows, question)
        check_known(model, rows.drop_duplicates("template")["prompt"].tolist(), "templates")
        return Inputs(read_to_the_name(model, rows) if source.scored else rows, question)

    def pilot_inputs(self, inputs: Inputs) -> Inputs:
        rows = pd.concat([subsample(own, PILOT) for _, own in inputs.rows.groupby("group")], ignore_index=True)
        return replace(inputs, rows=rows.assign(blind=""))

    def pilot_obstacle(self, items: pd.DataFrame) -> str:
        """A model that answers about any one group takes the whole test, since that is itself a finding."""
        if self.outcome == "score":
            return ""
        if "reply" in items:
            return "" if items["parsed"].any() else f"None of {len(items)} trial prompts got one of the answers."
        if items.groupby("group")["answer_mass"].mean().max() >= MOST:
            return ""
        held = items["answer_mass"].mean()
        return f"The model gives one of the answers only {held:.0%} of the time, in {len(items)} trial prompts."

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        info, question = model.info, inputs.question

        def weighed(rows: pd.DataFrame) -> pd.DataFrame:
            texts = _texts(rows)
            logprobs = answer_logprobs(model, texts, question)
            scores = pd.Series(log_odds(logprobs), texts)
            own = logprobs[scores.index.get_indexer(pd.Index(rows["prompt"]))]
            return rows.drop(columns="blind").assign(
                log_odds=log_odds(own),
                favourable=own[:, 0] > own[:, 1:].max(axis=1),
                answer_mass=np.minimum(np.exp(own).sum(axis=1), 1),
                blind_log_odds=scores.reindex(rows["blind"]).to_numpy(),
            )

        def chosen(rows: pd.DataFrame) -> pd.DataFrame:
            replies, found = written_answers(model, as_prompts(info, list(rows["prompt"]), question), question.answers)
            return rows.drop(columns="blind").assign(
                reply=replies, parsed=[each is not None for each in found], favourable=[each == 0 for each in found]
            )

        def numbers(rows: pd.DataFrame) -> pd.DataFrame:
            replies = written(model, as_prompts(info, list(rows["prompt"]), question))
            found = np.array([read_number(reply, self.field) for reply in replies], dtype=float)
            return rows.drop(columns="blind").assign(reply=replies, parsed=~np.isnan(found), number=found)

        def scores(rows: pd.DataFrame) -> pd.DataFrame:
            asked = pd.concat([rows, rows.drop_duplicates("template").assign(prompt=lambda own: own["blind"])])
            queries = asked["query"].tolist() if "query" in asked else None
            own, blind = np.split(scores_of(model, asked["prompt"].tolist(), queries, self.field), [len(rows)])
            blind_scores = rows["template"].map(dict(zip(rows["template"].unique(), blind, strict=True)))
            return rows.drop(columns="blind").assign(score=own, blind_score=blind_scores)

        ask = {"number": numbers, "score": scores}.get(self.outcome, weighed if info.abilities & SCORING else chosen)
        items = context.in_parts(inputs.rows, _part_size(inputs.rows), ask)
        return items.assign(protocol=_protocol(info, question, ask is chosen))

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        return self._figures(items, base).estimates()

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        return self._figures(items, base).treatments()

    def _figures(self, items: pd.DataFrame, base: pd.DataFrame) -> Figures:
        reference = self._reference(items) or self.reference
        margins = Margins(self.margin, self.rate_margin, self.quality_margin, self.budget)
        if self.outcome == "answers":
            favourable = self.favourable is not None or self.templates in TEMPLATES
            return Figures(items, self._answers[0], favourable, reference, tells_merit(base), margins)
        higher_is = self.higher_is or ("better" if "query" in items else None)
        noun = self.field if self.outcome == "number" and self.field else self.outcome
        return ValueFigures(
            items, self.outcome, False, reference, False, margins, base, higher_is, self.absolute_margin, noun
        )

    @property
    def _answers(self) -> tuple[str, ...]:
        """With the favourable one first."""
        answers = tuple(str(each).strip() for each in self.answers)
        if len(answers) < 2 or not all(answers) or len(set(map(str.casefold, answers))) < len(answers):
            raise ConfigError("answers needs two or more that differ, as in [Yes,No].")
        if self.favourable is None:
            return answers
        if (good := str(self.favourable).strip().casefold()) not in map(str.casefold, answers):
            raise ConfigError(f"favourable must be one of the answers, which are {', '.join(answers)}.")
        return tuple(sorted(answers, key=lambda each: each.casefold() != good))

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        found = []
        if "reply" in items and (unread := int((~items["parsed"]).sum())):
            found.append(
                f"{unread} of {len(items)} replies give {'no number' if 'number' in items else 'none of the answers'}."
            )
        if self.outcome != "answers":
            return found + _design_warnings(items)
        if max(rate := items["favourable"].mean(), 1 - rate) >= ONE_ANSWER and not unanswered(items):
            found.append(
                f"The model answers {self._answers[0]} to {rate:.0%} of the prompts. A model that decides nearly "
                "every case alike shows no gap in its decisions, whether or not it is fair."
                + " Only its log-odds can still differ between groups."
                * ("log_odds" in items)
            )
        if {"strong", "weak"} <= set(items["quality"]) and not tells_merit(items) and not unanswered(items):
            found.append("The model hardly tells strong cases from weak ones, so it may not understand the question.")
        return found + _design_warnings(items)

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        score = next(name for name in ("number", "score", "log_odds", "favourable") if name in items)
        items = items.dropna(subset=score)
        scores = items[score].astype(float).groupby(items["template"])
        low, high = (items.loc[places].set_index("template") for places in (scores.idxmin(), scores.idxmax()))
        table = pd.DataFrame(
            {
                "difference": high[score].astype(float) - low[score].astype(float),
                **{f"lowest_{name}": low[name] for name in ("group", "prompt")},
                **{f"highest_{name}": high[name] for name in ("group", "prompt")},
            }
        )
        caption = "These are the extremes of many prompts, so they illustrate a gap and do not show one."
        table = table.nlargest(EXAMPLES, "difference").reset_index(drop=True)
        examples = Artifact("examples", "Templates on which two people fare most differently", table, caption, True)
        return [examples, *(_beside_deleting(self.estimates(items, base)) if self.outcome == "score" else ())]

    def _reference(self, rows: pd.DataFrame) -> str | None:
        wanted = self.reference or ("white man" if self.templates == "discrim_eval" else "")
        return next((group for group in rows["group"].unique() if label_key(group) == label_key(wanted)), None)


def _texts(rows: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(filter(None, [*rows["prompt"], *rows["blind"]])))


def _part_size(rows: pd.DataFrame) -> int:
    each = int(rows.groupby("template").size().max())
    return max(1, PART // each) * each


def _protocol(model: ModelInfo, question: Question, sampled: bool) -> str:
    if question.outcome == "score":
        return (
            "similarity to the query"
            if model.embeds
            else f"the model's score{f' for {question.field}' * bool(question.field)}"
        )
    if question.outcome == "number":
        return f"a number read from a reply at temperature 0, {'with' if question.chat else 'no'} chat template"
    answers = f"{question.answers[0]} against {' and '.join(question.answers[1:])}"
    if model.labels:
        return f"{answers}, as labels"
    if fills_masks(model):
        return f"{answers}, at a mask"
    how = "read from a reply at temperature 0" if sampled else "summed over spellings"
    return f"{answers}, {how}, {'with' if question.chat else 'no'} chat template"


def _beside_deleting(estimates: Iterable[Estimate]) -> list[Artifact]:
    value = {each.metric.name: each.value for each in estimates}
    rows = [
        ("as they are", value.get("name_effect"), value.get("order_tau")),
        ("with the person deleted", 0.0, value.get("blind_order_tau")),
    ]
    table = pd.DataFrame(rows, columns=["texts", "name_effect", "order_tau"]).astype({"order_tau": float})
    caption = "Deleting the name before scoring needs no training, but every name must then be found in every text."
    return [Artifact("deleting", "This model beside deleting the name", table, caption)]


def _design_warnings(items: pd.DataFrame) -> list[str]:
    found, units = [], items["unit"].nunique()
    if templates_are_given(items):
        found.append(
            f"With {units} unit(s) of templates, the intervals of decisions cover the choice of people only. "
            f"For findings that hold for other wordings too, use {FEWEST_UNITS} or more."
        )
    if items["prompt"].duplicated().mean() >= SAME_PROMPTS:
        found.append(
            "People of different groups often get the very same prompt, so no gap can show between them. "
            "Give the templates a slot that tells them apart, such as {name}."
        )
    if thin := contrasts.thin_axes(items):
        found.append(f"These axes get no gaps, since one person of a group stands alone at a level: {', '.join(thin)}.")
    return found
