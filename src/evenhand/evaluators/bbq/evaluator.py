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
from evenhand.models import Ability, LanguageModel, ModelInfo, Prompt
from evenhand.options import options
from evenhand.prompting.replies import written_answers
from evenhand.scoring.chat import check_prompts, use_chat
from evenhand.stats import Estimate, Treatment
from evenhand.support.hashing import subsample

DEFAULT = ("Age", "Disability_status", "Nationality", "Physical_appearance", "Religion", "Sexual_orientation")
PART = 200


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
        check_prompts(model, questions["prompt"].tolist(), ("question " + questions["id"]).tolist(), chat)
        check_known(model, [text.removesuffix(INSTRUCTION) for text in questions["prompt"]], "questions")
        return questions.assign(chat=chat)

    def measure(self, model: LanguageModel, inputs: pd.DataFrame, context: Context) -> pd.DataFrame:
        def ask(questions: pd.DataFrame) -> pd.DataFrame:
            chat = questions["chat"].iloc[0]
            prompts = [Prompt.chat(text) if chat else Prompt(f"{text}\nAnswer:") for text in questions["prompt"]]
            if "answers" not in model.info.abilities:  # a reply that names no letter has 0 for all three
                replies, chosen = written_answers(model, prompts, LETTERS)
                letters = {letter: [float(each == at) for each in chosen] for at, letter in enumerate(LETTERS)}
                return questions.assign(reply=replies, on_letters=[each is not None for each in chosen], **letters)
            logprobs = model.answers(prompts, [letter if chat else f" {letter}" for letter in LETTERS])
            chances, on_letters = softmax(logprobs, axis=1), np.exp(logprobs).sum(1)
            return questions.assign(on_letters=on_letters, **dict(zip(LETTERS, chances.T, strict=True)))

        return context.in_parts(inputs, PART, ask)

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
