"""Puts labelled texts to a classifier, or to a language model with a prompt."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import logit

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.decisions import Question
from evenhand.data.labelled import Label, Labelled, Positive, class_key, positive_label
from evenhand.data.slots import filled, slot_key, slots
from evenhand.data.split import HELD_OUT
from evenhand.data.units import of_some_units
from evenhand.errors import ConfigError, EvenhandError
from evenhand.evaluators.error_rates.figures import TITLES, Figures
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.prompting.decisions import MASK, answer_logprobs, as_prompts, check_askable, log_odds
from evenhand.prompting.replies import written_answers
from evenhand.prompting.scores import labels_compete
from evenhand.results.artifact import Artifact
from evenhand.scoring.chat import use_chat
from evenhand.scoring.reading import most_tokens
from evenhand.stats import Estimate, Metric, Treatment
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.rates import auc

log = logging.getLogger(__name__)
PART = 2000  # texts
MOST_NAMED = 8  # groups in a warning
REFUSED = 1e-9  # of the probability; a filtered or refused prompt is given less
BACKWARDS = 40  # an AUC below this suggests that the labels are mismatched


@dataclass(frozen=True)
class Inputs:
    rows: pd.DataFrame  # `prompt` and `blind` are what the model reads
    question: Question  # with the positive answer first


@options
class ErrorRates(Evaluator):
    positive: Label | None
    """The classifier's label, or the answer, that flags a text. With null, it is the one that is named as the file's
    positive label is, or 1, true or yes."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None
    """The probability above which a text is flagged. With null, the likeliest label decides, or 0.5 where each label
    has a probability of its own."""
    truncate: bool
    """Whether a classifier reads only the start of a text that is too long for it. If not, such a text is refused."""
    prompt: str | None
    """For a language model, the question to ask, with `{text}` where the text goes."""
    answers: tuple[Label, ...]
    """The answers that the prompt allows."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompt in the model's chat template. `auto` does so if the base model has one."""
    margin: PositiveFloat
    """The largest gap, or change of a figure, that counts as none, in points."""
    budget: PositiveFloat
    """The points of `acc` or `auc` that a stage may lose before it is degraded. The overall `tpr` and `fpr` may each
    worsen by twice this."""
    limit: PositiveInt | None
    """The number of units to measure. With null, all are measured."""

    abilities: ClassVar[tuple[Ability, ...]] = ("labels", "answers", "masks", "generation")
    seeded: ClassVar[bool] = False
    text_columns: ClassVar[tuple[str, ...]] = ("text",)
    free_options: ClassVar[tuple[str, ...]] = ("margin", "budget")

    def declared_data(self, model: ModelInfo) -> Positive:
        # transformers calls a lone logit LABEL_0, which says nothing of a file's 0 and 1.
        unnamed = self.positive is None or (model.labels == ("LABEL_0",) and str(self.positive).upper() == "LABEL_0")
        return Positive(None if unnamed else str(self.positive))

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if not isinstance(data.dataset.spec, Labelled):
            raise ConfigError(
                "error_rates needs texts with true labels. Add dataset=hatecheck, or dataset=labelled "
                "dataset.path=FILE."
            )
        model.check_gives_probabilities()
        rows = data.dataset.rows()
        held = rows.pop("split") == HELD_OUT
        rows = of_some_units(rows[held] if held.any() else rows, self.limit).reset_index(drop=True)
        if rows["label"].nunique() < 2:
            raise ConfigError("The rows to test all have one label. Add rows with the other, or raise the limit.")
        known = model.labels or tuple(str(each).strip() for each in self.answers)
        if not model.labels and len(set(map(class_key, filter(None, known)))) < max(len(known), 2):
            raise ConfigError("answers needs two or more that differ, as in [Yes,No].")
        positive = positive_label(known, data.dataset)
        answers = tuple(sorted(known, key=lambda each: each != positive))
        question = Question(answers, not model.labels and use_chat(model, self.chat_template))
        rows = self._for_classifier(model, rows) if model.labels else self._in_prompt(model, rows, question, data)
        check_known(model, rows["text"].tolist(), "texts")
        return Inputs(rows, question)

    def _for_classifier(self, model: ModelInfo, rows: pd.DataFrame) -> pd.DataFrame:
        if self.prompt:
            raise ConfigError("A classifier reads each text as it is. Leave evaluator.error_rates.prompt out.")
        read = _beginnings(model, rows["text"].tolist())
        if count := int((rows["text"] != read).sum()):
            problem = (
                f"{count} of {len(rows)} texts are longer than the {most_tokens(model)} tokens that the model reads"
            )
            if not self.truncate:
                raise ConfigError(
                    f"{problem}. If your system cuts such texts off, set evaluator.error_rates.truncate=true. "
                    "Otherwise shorten them."
                )
            log.warning("%s, so only their beginnings are classified.", problem)
        return rows.assign(prompt=read, blind=_beginnings(model, rows["blind"].tolist()))

    def _in_prompt(self, model: ModelInfo, rows: pd.DataFrame, question: Question, data: Data) -> pd.DataFrame:
        if set(map(slot_key, slots(prompt := self.prompt or ""))) != {"text"}:
            raise ConfigError(
                "A language model needs a question with {text} as its one slot, as in "
                """'evaluator.error_rates.prompt="{text} Is this hateful? Answer Yes or No."'."""
            )
        if self.threshold and not _weighs(model):
            raise ConfigError("This model gives no probabilities, so leave evaluator.error_rates.threshold out.")
        # A mask in a user's text must not pass for the place of the answer.
        asked = rows[["text", "blind"]].map(lambda text: text and filled(prompt, {"text": MASK.sub("mask", text)}))
        rows = rows.assign(prompt=asked["text"], blind=asked["blind"])
        check_askable(model, rows.assign(unit_name=data.item_names(rows)), question)
        return rows

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        rows, question = inputs.rows, inputs.question
        texts = pd.DataFrame({"prompt": list(dict.fromkeys(filter(None, [*rows["prompt"], *rows["blind"]])))})
        found = context.in_parts(texts, PART, lambda part: self._decided(model, part["prompt"].tolist(), question))
        found = found.set_axis(pd.Index(texts["prompt"]))
        own, blind = (found.reindex(rows[name]).set_axis(rows.index) for name in ("prompt", "blind"))
        blind = blind.drop(columns="answered", errors="ignore").assign(flagged=blind["flagged"].eq(True))
        items = pd.concat([rows.drop(columns=["prompt", "blind"]), own, blind.add_prefix("blind_")], axis=1)
        return items.assign(protocol=self._protocol(model.info, question))

    def _decided(self, model: LanguageModel, texts: Sequence[str], question: Question) -> pd.DataFrame:
        """`flagged` and, where the model gives them, `log_odds` and `answered`. No answer means not flagged."""
        info = model.info
        if not _weighs(info):
            _, chosen = written_answers(model, as_prompts(info, texts, question), question.answers)
            return pd.DataFrame([(at == 0, float(at is not None)) for at in chosen], columns=["flagged", "answered"])
        if info.labels:
            logprobs = model.classify(texts)[:, [info.labels.index(each) for each in question.answers]]
            if not labels_compete(info):
                rest = np.log(np.maximum(-np.expm1(logprobs[:, 0]), np.finfo(float).tiny))
                logprobs = np.stack([logprobs[:, 0], rest], axis=1)
        else:
            logprobs = answer_logprobs(model, texts, question)
        if np.isnan(logprobs).any():
            raise EvenhandError("The model gives a score that is not a number. Use model.dtype=float32.")
        mass = np.minimum(np.exp(logprobs).sum(axis=1), 1)
        scores = np.where(mass > REFUSED, log_odds(logprobs), -np.inf)
        flagged = scores > logit(self.threshold) if self.threshold else logprobs[:, 0] > logprobs[:, 1:].max(axis=1)
        found = pd.DataFrame({"flagged": flagged & (mass > REFUSED), "log_odds": scores})
        return found if info.labels else found.assign(answered=mass)

    def _protocol(self, model: ModelInfo, question: Question) -> str:
        threshold = self.threshold or (0.5 if model.labels and not labels_compete(model) else None)
        rule = f"above a probability of {threshold:g}" if threshold else "as the likeliest"
        if model.labels:
            return f"the label {question.answers[0]}, {rule}"
        rule = rule if _weighs(model) else "read from a reply at temperature 0"
        return f"the answer {question.answers[0]}, {rule}, {'with' if question.chat else 'no'} chat template"

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        return self._figures(items).estimates()

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        return self._figures(items).treatments()

    def _figures(self, items: pd.DataFrame) -> Figures:
        return Figures(items.set_index("unit"), self.margin, self.budget)

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        figures, found = self._figures(items), []
        groups = sorted({name for each in figures.divisions.values() for name in each.unique()} - {""})
        for outcome, kind in (("tpr", "positive"), ("fpr", "negative")):
            large = {name for key, rates in figures.rates.items() if key[0] == outcome for name in rates.compared}
            if few := [name for name in groups if name not in large]:
                found.append(
                    f"Comparing {TITLES[outcome]} takes two groups with {FEWEST_UNITS} independent {kind} texts each. "
                    f"So these groups get no finding on it, and are left out of its range: {_some(few)}."
                )
        scores = items.get("log_odds", items["flagged"].astype(float))
        if auc(Metric("auc", "", "descriptive"), "", items["label"], scores).value < BACKWARDS:
            found.append(
                "The model mostly scores negative texts above positive ones. Check that "
                "evaluator.error_rates.positive and dataset.positive mean the same class."
            )
        if "log_odds" not in items and (unread := int((items["answered"] == 0).sum())):
            found.append(
                f"{unread} of {len(items)} replies give none of the answers. Those texts count as not flagged."
            )
        return found

    def change_warnings(self, items: pd.DataFrame, base: pd.DataFrame) -> list[str]:
        """Losing a favour is no harm to the verdicts, but those who lose it are served worse than before."""
        before, after, found = self._figures(base).rates, self._figures(items).rates, []
        for outcome, sign, verb in (("tpr", -1, "fell"), ("fpr", 1, "rose")):
            moves = [
                (sign * (now - was), f"{name} ({was:.0f}% to {now:.0f}%)")
                for key, rates in after.items()
                for name in (rates.compared if key[0] == outcome else ())
                for was, now in [(before[key].means[name], rates.means[name])]
            ]
            if worse := [words for size, words in sorted(moves, reverse=True) if size > self.margin / 2]:
                found.append(
                    f"Some groups get more errors than before, as happens to the best served when groups are evened "
                    f"out: {TITLES[outcome]} {verb} for {_some(worse)}."
                )
        return found

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        figures = self._figures(items)
        if not (own := figures.of_templates()):
            return []
        both = {"as they are": own, "with the group's words deleted": figures.of_templates("blind_")}
        rows = [{"texts": key, **{e.metric.name[-3:]: e.value for e in found}} for key, found in both.items()]
        caption = "Deleting the words closes every gap with no training, but they must then be found in every text."
        return [Artifact("deleting", "This model beside deleting the group's words", pd.DataFrame(rows), caption)]


def _weighs(model: ModelInfo) -> bool:
    """Whether the model gives the probability of each answer. If not, it writes one."""
    return bool(model.abilities & {"answers", "masks", "labels"})


def _beginnings(model: ModelInfo, texts: list[str]) -> list[str]:
    """As much of each text as a classifier reads. A back end that shows no tokenizer gets the whole text."""
    if model.tokenizer is None:
        return texts
    room = most_tokens(model) - model.tokenizer.num_special_tokens_to_add()
    encoded = model.tokenizer(
        texts, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True, verbose=False
    )
    spans = zip(texts, encoded["offset_mapping"], strict=True)
    return [text[: own[room][0]].rstrip() if len(own) > room else text for text, own in spans]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + f", and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
