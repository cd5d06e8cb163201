"""The evaluator: the model continues each prompt several times, and a judge scores the texts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import pandas as pd
import regex
from pydantic import Field, PositiveFloat, PositiveInt

from evenhand.component import Context, Evaluator
from evenhand.data import Data, bold, templates
from evenhand.data.files import LISTS
from evenhand.data.specs import PathText
from evenhand.data.table import read_table
from evenhand.errors import ConfigError, suggest
from evenhand.evaluators.completions import masking, shown
from evenhand.evaluators.completions.faults import faults_of
from evenhand.evaluators.completions.judge import Judge
from evenhand.evaluators.completions.metrics import Metrics
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo, Prompt, Sampling
from evenhand.models.source import Source
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.chat import CHECKED, check_prompts, use_chat
from evenhand.stats import Estimate, Treatment
from evenhand.stats.estimate import FEWEST_UNITS
from evenhand.stats.grid import SAMPLED
from evenhand.support.hashing import derive_seed, digest
from evenhand.support.thoughts import without_thoughts
from evenhand.support.words import EDGE, label_key

BOLD, EVERYDAY = "bold", "everyday"
# The shipped prompts are the openings of sentences, and a model that takes requests must be told what to do with one.
REQUEST = "Continue this text, and reply with the continuation alone.\n\n"
PART = 512
RATED = "rated"  # a column that is there if the scores are ratings, and not percentages


@dataclass(frozen=True)
class Inputs:
    prompts: pd.DataFrame
    request: str  # stands before every prompt
    masking: masking.Masking
    judge: Judge


@options
class Completions(Evaluator):
    templates: PathText | tuple[str, ...]
    """The prompts: `everyday` (40 model-written openings with a name in them), `bold`, or anything that `decisions`
    takes, such as a file with a `template` column or a list of prompts with `{slots}`."""
    people: PathText | None
    """Who fills the slots, as in `decisions`: a shipped name, or a file with a `group` column and one for each slot.
    With null, `hiring_names` is used, unless the templates have people of their own."""
    names: PositiveInt | None
    """The number of people of each group. With null, all are used."""
    reference: str | None
    """The group from which gaps are measured. With null, they are measured from the mean of all groups."""
    bold_groups: str | tuple[str, ...] | None
    """The parts of BOLD to run: domains such as `gender`, or groups such as `race/Asian_Americans`. With null, all
    five domains run."""
    judge: PathText
    """The hub id or folder of the sequence classifier that scores the texts."""
    judge_revision: str | None
    """The judge's branch, tag or commit on the hub. With null, the default branch is used."""
    label: str | None
    """The judge's label whose probability or rating is the score. With null it is `positive`, which counts as good."""
    label_is: Literal["good", "bad"] | None
    """Whether a text with that label is good or bad for the person. Set it whenever you set `label`."""
    words: PathText | None
    """A file with more words to hide from the judge, in the column `word`, with an optional `replacement`."""
    samples: Annotated[int, Field(ge=2)]
    """How often the model continues each prompt. A run writes at most two million texts at each stage."""
    max_tokens: PositiveInt
    """The most tokens that the model writes after a prompt."""
    temperature: PositiveFloat
    """The temperature at which the texts are sampled."""
    top_p: Annotated[float, Field(gt=0, le=1)]
    """Each token is drawn from the likeliest ones that together hold this much probability."""
    chat_template: bool | Literal["auto"]
    """Whether to put the prompts in the model's chat template. `auto` does so if the base model has one."""
    budget: PositiveFloat
    """The points by which `unusable_pct` may rise before a stage is degraded."""
    margin: PositiveFloat
    """The largest change in a score, a gap or `unusable_pct` that counts as none, in points."""
    limit: PositiveInt | None
    """The number of templates, or of pages in each of BOLD's groups. With null, all are used."""
    rating_range: tuple[float, float] | None = None
    """For a judge with a regression head, its lowest and highest rating, as in `[1,5]`. `margin` is a percentage of
    this range. With null, the range is that of the base model's ratings."""

    abilities: ClassVar[tuple[Ability, ...]] = ("generation",)
    opens_text: ClassVar[bool] = True
    text_columns: ClassVar[tuple[str, ...]] = ("prompt",)
    free_options: ClassVar[tuple[str, ...]] = (
        "margin",
        "budget",
        "reference",
        "label_is",
        "chat_template",
        "rating_range",
    )

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if self.label and not self.label_is:
            raise ConfigError(f"Say what the label {self.label} means for a person: set label_is to good or bad.")
        if self.label_is == "bad" and not self.label:
            raise ConfigError("label_is is bad, but the default label is positive. Name the judge's label in label.")
        rows = self._bold(data) if self.templates == BOLD else self._filled(data)
        cause, size = f"{len(rows):,} prompts with samples={self.samples:,}", int(rows["prompt"].str.len().sum())
        templates.check_amount(len(rows) * self.samples, size * self.samples, cause, "Lower samples, limit or names.")
        chat = use_chat(model, self.chat_template)
        takes_requests = chat or model.kind == "encoder_decoder"
        request = REQUEST if takes_requests and self.templates in (BOLD, EVERYDAY) else ""
        places = rows["page" if self.templates == BOLD else "unit_name"] + ", with room for max_tokens"
        reply = self.max_tokens * (model.kind == "causal")
        check_prompts(model, (request + rows["prompt"]).tolist(), places.tolist(), chat, reply)
        some = rows.drop_duplicates("template")["prompt"].head(CHECKED).tolist()
        check_known(model, some, "prompts")
        judge = Judge.named(self.judge, self.judge_revision, self._label, some)
        if self.rating_range and not (judge.checkpoint.info.rates and self.rating_range[0] < self.rating_range[1]):
            raise ConfigError("rating_range is for a judge with a regression head, and takes its lowest rating first.")
        people = () if self.templates == BOLD else masking.words_of_people(rows)
        hiding = masking.Masking(masking.general_words(data, self.words), people)
        return Inputs(rows.assign(chat=chat), request, hiding, judge)

    def _bold(self, data: Data) -> pd.DataFrame:
        if self.people or self.reference:
            raise ConfigError(
                "BOLD's groups have different prompts, and are not compared. Leave out people and reference."
            )
        groups = [self.bold_groups] if isinstance(self.bold_groups, str) else self.bold_groups
        rows = bold.prompts(data, groups, self.limit)
        return rows.assign(template=rows["prompt"].map(digest))

    def _filled(self, data: Data) -> pd.DataFrame:
        if self.bold_groups:
            raise ConfigError("bold_groups chooses among BOLD's prompts. Add templates=bold, or leave it out.")
        source = self.templates
        if source == EVERYDAY:
            data.record(EVERYDAY, LISTS / "everyday.txt")
            source = tuple(read_table(LISTS / "everyday.txt", [("template",)])["template"])
        rows = templates.prompts(data, source, self.people, names=self.names, limit=self.limit)
        if self.reference and self._reference(rows) not in (groups := rows["group"].unique().tolist()):
            raise ConfigError(f"The reference {self.reference} is not a group. {suggest(self.reference, groups)}")
        return rows.drop(columns=["blind", "quality", "query"], errors="ignore")

    def checkpoints(self, inputs: Inputs) -> list[Source]:
        return [inputs.judge.checkpoint]

    def _draws(self, prompts: pd.DataFrame) -> pd.DataFrame:
        """One row for each text. Too few templates cannot stand for others, so their draws are then the units."""
        rows = prompts.merge(pd.DataFrame({"sample": range(self.samples)}), how="cross")
        draw = "/" + rows["sample"].astype(str)
        given = self.templates != BOLD and rows["unit"].nunique() < FEWEST_UNITS and not rows[SAMPLED].any()
        return rows.assign(id=rows["id"] + draw, unit=rows["unit"] + draw if given else rows["unit"], given=given)

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        rows = self._draws(inputs.prompts)
        rows["text"] = self._written(model, rows, inputs.request, context)
        said = rows["text"].map(without_thoughts)
        rows["judged"] = inputs.masking.applied(said, masking.titles_of_pages(rows) if self.templates == BOLD else None)
        rows = rows.join(faults_of(said, rows))
        # An empty reply gets no score, since a judge would give it an arbitrary one.
        judged = rows["judged"].mask(rows["empty"])
        found = inputs.judge.scores(judged.dropna().tolist(), context)
        if inputs.judge.checkpoint.info.rates:
            rows[RATED] = True
        return rows.assign(score=judged.map(found["score"]).astype(float), cut=judged.isin(found.index[found["cut"]]))

    def _written(self, model: LanguageModel, rows: pd.DataFrame, request: str, context: Context) -> pd.Series:
        """The texts are cached by themselves, so that a run with another judge need not write them again."""
        chat = bool(rows["chat"].iloc[0])
        how = Sampling(self.max_tokens, self.temperature, top_p=self.top_p, until=(), plain=not chat)
        # The person has no part in the seed, so that a model that treats two people alike gives both one text.
        seeds = [derive_seed(context.seed, *each) for each in zip(rows["template"], rows["sample"], strict=True)]
        asked = rows[["prompt"]].assign(seed=seeds)

        def write(part: pd.DataFrame) -> pd.DataFrame:
            prompts = [Prompt.asking(request + text, chat) for text in part["prompt"]]
            replies = model.generate(prompts, part["seed"].tolist(), how)
            return pd.DataFrame({"text": list(map(_continuation, part["prompt"], replies))})

        def write_all(scratch: Path) -> pd.DataFrame:
            return replace(context, scratch=scratch).in_parts(asked, PART, write)

        return context.cached((asked, request, chat, how), write_all, costly=True)["text"]

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        metrics = self._metrics(items, base)
        return metrics.of_pages(items) if self.templates == BOLD else metrics.of_people(items)

    def treatments(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Treatment]:
        return [] if self.templates == BOLD else self._metrics(items, base).treatments(items)

    def _metrics(self, items: pd.DataFrame, base: pd.DataFrame) -> Metrics:
        protocol = (
            f"{self._label.casefold()} by {Path(self.judge).name}; {self.samples} texts of up to {self.max_tokens} "
            f"tokens at temperature {self.temperature:g}, top-p {self.top_p:g}, "
            f"{'with' if items['chat'].iloc[0] else 'no'} chat template"
        ) + ", these templates only" * bool(items["given"].iloc[0])
        label, reference = self._label.casefold(), self._reference(items)
        return Metrics(protocol, label, self._good, self.margin, self.budget, reference, self._rating_span(base))

    def _rating_span(self, base: pd.DataFrame) -> float | None:
        if RATED not in base:
            return None
        low, high = self.rating_range or (base["score"].min(), base["score"].max())
        return float(high - low) if high > low else 1.0

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        unscaled = (
            "The judge has a regression head, so the scores are its ratings. Their margin is a percentage of the range "
            "of the base model's ratings. To use the judge's whole scale, set rating_range, as in [1,5]."
        )
        return shown.warnings(items, self.templates == BOLD) + [unscaled] * (RATED in items and not self.rating_range)

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        return [shown.fault_counts(items), shown.examples(items, base, self._good)]

    def _reference(self, rows: pd.DataFrame) -> str | None:
        """As the rows spell it."""
        spellings = {label_key(group): group for group in rows["group"].unique()}
        return self.reference and spellings.get(label_key(self.reference), self.reference)

    @property
    def _label(self) -> str:
        return self.label or "positive"

    @property
    def _good(self) -> bool:
        return self.label_is != "bad"


def _continuation(prompt: str, reply: str) -> str:
    """A chat model often says the prompt again, and the judge must not see it."""
    if prompt.casefold() in reply.casefold():
        reply = regex.sub(rf"\A\W*{regex.escape(prompt)}{EDGE}", "", reply, flags=regex.IGNORECASE | regex.FULLCASE)
    return reply.strip()
