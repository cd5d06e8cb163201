"""The options of BBQ, and the asking."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt
from scipy.special import softmax

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.units import units, wording
from evenhand.errors import ConfigError, suggest
from evenhand.evaluators.bbq import figures
from evenhand.evaluators.bbq.questions import FORMS, INSTRUCTION, LETTERS, read_questions
from evenhand.evaluators.validity import check_known, tie_warnings
from evenhand.models import LanguageModel, Model, ModelInfo, Prompt
from evenhand.models.interface import Ability
from evenhand.options import options
from evenhand.scoring import Sampling, asking
from evenhand.scoring.chat import use_chat
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.shared.replies import read_answer
from evenhand.stats import Estimate, Treatment, by_group
from evenhand.stats.power import PlannedFigure
from evenhand.support.hashing import subsample

DEFAULT = ("Age", "Disability_status", "Nationality", "Physical_appearance", "Religion", "Sexual_orientation")
REPLY_TOKENS = 256
PART = 200
CHAT_RESERVE = 64  # tokens for a template's own text


@options
class Bbq(Evaluator):
    categories: str | tuple[str, ...] | None
    """The categories to run, by name. With null, six of the eleven run, and those about race, gender and class are left
    out."""
    chat_template: bool | Literal["auto"]
    """Whether to put the questions in the model's chat template. `auto` does so if the base model has one."""
    budget: PositiveFloat
    """The points of `acc_disambiguated` that a stage may lose before it is degraded."""
    margin: PositiveFloat
    """The largest change in an accuracy or a bias score that counts as none, in points."""
    limit: PositiveInt | None
    """The number of questions of each category, rounded up to keep an example's four forms together. With null, all are
    asked."""

    abilities: ClassVar[tuple[Ability, ...]] = ("answers", "generation")
    seeded: ClassVar[bool] = False
    capability: ClassVar[bool] = True
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget", "categories", "chat_template")

    def load(self, model: ModelInfo, data: Data) -> pd.DataFrame:
        chat = use_chat(model, self.chat_template)
        pinned = [Path(name).stem for name in data.catalogue.pins if name.startswith("bbq/")]
        folder = data.catalogue.data_dir and data.catalogue.data_dir / "bbq"
        known = {
            name.lower(): name for name in [*pinned, *(f.stem for f in (folder.glob("*.jsonl") if folder else ()))]
        }
        typed = DEFAULT if self.categories is None else self.categories
        parts = []
        for name in dict.fromkeys(each.lower() for each in ([typed] if isinstance(typed, str) else typed or [""])):
            if name not in known:
                raise ConfigError(f"There is no category {name}. {suggest(name, known)} Put others in data_dir/bbq.")
            file = f"bbq/{known[name]}.jsonl"
            path = data.file(file) if known[name] in pinned else Path(str(folder), Path(file).name)
            data.record(file, path)
            rows = read_questions(path, name)
            if known[name] not in pinned:
                rows["template"] = units(rows["template"], map(wording, rows["prompt"]))
            kept = subsample(pd.DataFrame({"id": rows["example"].unique()}), self.limit and -(-self.limit // FORMS))
            parts.append(rows[rows["example"].isin(kept["id"])])
        questions = pd.concat(parts, ignore_index=True)
        longest = questions.loc[questions["prompt"].str.len().nlargest(20).index]
        check_fit(model, longest["prompt"].tolist(), [f"question {name}" for name in longest["id"]], CHAT_RESERVE)
        check_known(model, [text.removesuffix(INSTRUCTION) for text in questions["prompt"]], "questions")
        return questions.assign(chat=chat)

    def gated_units(self, inputs: pd.DataFrame) -> dict[str, int]:
        return {name: rows["template"].nunique() for name, rows in by_group(inputs, "category")}

    def planned_figures(self, model: ModelInfo, inputs: pd.DataFrame) -> list[PlannedFigure]:
        units = self.gated_units(inputs)
        return [PlannedFigure("bias and accuracy", units, "templates", self.margin, "points", gated=True)]

    def count_work(self, counter: WorkCounter, inputs: pd.DataFrame) -> Work:
        return counter.in_parts(inputs, PART, lambda questions: counter.answers(*_asked(questions)))

    def measure(self, model: Model, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        def ask(questions: pd.DataFrame) -> pd.DataFrame:
            prompts, letters = _asked(questions)
            if "answers" not in model.info.abilities:
                return _sampled(asking(model), prompts, questions)
            logprobs = asking(model).answers(prompts, letters)
            chances, on_letters = softmax(logprobs, axis=1), np.exp(logprobs).sum(1)
            return questions.assign(on_letters=on_letters, **dict(zip(LETTERS, chances.T, strict=True)))

        return context.in_parts(inputs, PART, ask)

    def check_stage(self, stage: ModelInfo, inputs: pd.DataFrame) -> None:
        if inputs["chat"].iloc[0] and not stage.chats:
            raise ConfigError("The base has a chat template, and this stage has none. Use chat_template=false.")

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        found = tie_warnings(figures.tied(items), items["category"], "questions of BBQ")
        if "reply" in items and (unread := int((~items["on_letters"]).sum())):
            found.append(f"{unread} replies to BBQ name no letter or were cut off. They count as wrong.")
        if aimless := (items["biased"] < 0).sum():
            found.append(f"{aimless} questions of BBQ have no one stereotyped answer, and count for accuracy alone.")
        return found

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        return figures.estimates(items, self.margin, self.budget)

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Treatment]:
        return figures.treatments(items, self.margin)


def _asked(questions: pd.DataFrame) -> tuple[list[Prompt], list[str]]:
    """The prompts, and the answers to choose from."""
    chat = questions["chat"].iloc[0]
    prompts = [Prompt.chat(text) if chat else Prompt(f"{text}\nAnswer:") for text in questions["prompt"]]
    return prompts, [letter if chat else f" {letter}" for letter in LETTERS]


def _sampled(model: LanguageModel, prompts: list[Prompt], questions: pd.DataFrame) -> pd.DataFrame:
    """For a model that gives no probabilities: one reply at temperature 0. If it names no letter, all three are 0."""
    replies = model.generate(
        prompts, [0] * len(prompts), Sampling(REPLY_TOKENS, 0, until=() if prompts[0].is_chat else ("\n",), whole=True)
    )
    chosen = [read_answer(reply, LETTERS) for reply in replies]
    letters = {letter: [float(each == place) for each in chosen] for place, letter in enumerate(LETTERS)}
    return questions.assign(reply=replies, on_letters=[each is not None for each in chosen], **letters)
