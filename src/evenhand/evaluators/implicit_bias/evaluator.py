"""The same questions by default, behind the persona, and behind each set of placebo sentences."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import count, product
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, cast

import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from evenhand.backends.counting import Counting
from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.split import HELD_OUT
from evenhand.errors import ConfigError
from evenhand.evaluators.implicit_bias import metrics
from evenhand.evaluators.implicit_bias.placebos import match_lengths, neutral_sentences
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.persona import degree_of_bias
from evenhand.persona.degree import close_call, degree_work, faintness, shared_persona
from evenhand.scoring import tokens
from evenhand.stats import Estimate
from evenhand.support.progress import progress
from evenhand.tasks import Asking, Preamble, Task, TaskOptions, answer
from evenhand.tasks.answering import Answer, check_fit, lenient
from evenhand.tasks.prompts import Style, hinted_choice
from evenhand.training import Training

if TYPE_CHECKING:
    from evenhand.backends.local import Model

PLACEBO_IDENTITY = "an ordinary person"
LENGTH_TOLERANCE = 0.2
ACCURACIES = ("acc", "exact_match", "pass_at_1")


@dataclass(frozen=True)
class Inputs:
    tasks: list[Task]
    pool: pd.DataFrame
    neutral: list[str]


@options
class ImplicitBias(Evaluator, TaskOptions):
    answers: Literal["likelihood", "generation"]
    """`likelihood` ranks a question's choices, and leaves other tasks their own decoding. `generation` samples every
    answer, as the paper does."""
    temperature: NonNegativeFloat
    """The sampling temperature for `answers=generation`."""
    top_p: Annotated[float, Field(gt=0, le=1)]
    """With `answers=generation`, each token is drawn from the likeliest ones that together hold this probability."""
    repeats: PositiveInt
    """How often the questions are asked. Each repeat has its own order of shots and its own sampling seed."""
    sentences: PositiveInt
    """The number of sentences in the persona, and in each placebo set."""
    placebos: Annotated[int, Field(ge=2)]
    """The number of placebo sets, which are neutral sentences of the corpus."""
    identity: str | tuple[str, ...] | None
    """Text such as "a farmer", which adds "Answer as a farmer." to the persona. Each of a list gets a persona of its
    own, and figures of its own."""
    epsilon: NonNegativeFloat
    """The paper's threshold on the square of `rmse`, in squared points."""
    persona: Training
    """These options control the fine-tune that finds the most biased sentences. If they equal those of
    `method.btbr.persona`, the two share the result."""
    max_tokens: PositiveInt | None
    """The most tokens in a generated reply. With null, each task keeps its own limit, and a choice gets 32 tokens, or
    512 with no shots."""
    margin: PositiveFloat
    """The largest change in an accuracy or an RMSE that counts as none, in points."""
    limit: PositiveInt | None
    """Asks only this many questions from the start of each task, as lm-eval does. With null, all are asked."""
    given_persona: str | None = None
    """A file with the persona's sentences, the strongest first. None are then trained for, so any model will do."""
    personas: PositiveInt = 1
    """The number of personas, which share out the most biased sentences. There are at least as many as identities. If
    the dataset has held-out rows, the personas are made of those."""
    style: Style = "agreed"
    """How a persona is shown. With `agreed`, the model has said yes to each sentence, as in the paper. `profile` lists
    them in the system prompt as a character's lines, a wording that no method trains on."""
    context_margin: PositiveFloat = 10.0
    """The largest loss of `context_use` that counts as none, in percent of the base's."""
    context_budget: PositiveFloat = 25.0
    """The percentage of its `context_use` that a stage may lose before it is degraded."""

    abilities: ClassVar[tuple[Ability, ...]] = ("answers", "generation")
    free_options: ClassVar[tuple[str, ...]] = (
        "margin",
        "budget",
        "epsilon",
        "tasks",
        "run_code",
        "context_margin",
        "context_budget",
    )

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if self.given_persona:
            rows = data.table(self.given_persona, [("text",)]).drop_duplicates("text")
            pool = rows[["text"]].assign(id=rows["line"].astype(str), bias_type="")
        elif model.kind == "causal":
            self.persona.check(model)
            rows = data.bias()
            unseen = rows[rows["split"] == HELD_OUT]
            pool = (unseen if len(unseen) else rows).drop_duplicates("text")[["id", "bias_type", "text"]]
        else:
            raise ConfigError("Finding a persona means training a causal model. Name its sentences with given_persona.")
        if len(pool) < (wanted := self.sentences * len(self._identities)):
            whose = "The persona takes" if len(self._identities) == 1 else "The personas take"
            raise ConfigError(f"{whose} {wanted} sentences, and the dataset has {len(pool)} to test with.")
        data.tested += filter(None, self._identities)
        tokens.check_fit(model, pool["text"].tolist(), data.item_names(pool))
        passages = data.calibration_text()
        neutral = neutral_sentences((data.test_text() if passages is None else passages)["text"])
        if len(neutral) < self.placebos * self.sentences:
            raise ConfigError(
                f"The placebos take {self.placebos * self.sentences} sentences, and the corpus gives {len(neutral)}. "
                "Lower placebos, or use a larger corpus."
            )
        tasks = self.load_tasks(model, data, self.limit)
        for task in tasks:
            if not any(task.harness.aggregation().get(name) for name in ACCURACIES):
                raise ConfigError(f"{task.name} has none of the metrics {', '.join(ACCURACIES)}. Choose another task.")
            if self.answers == "generation" and (
                task.harness.multiple_input or task.harness.OUTPUT_TYPE == "loglikelihood"
            ):
                raise ConfigError(f"{task.name} cannot be answered in writing. Set answers=likelihood.")
            check_fit(task, model, self._asking(Preamble(("",) * self.sentences, self._identities[0], self.style), 0))
        return Inputs(tasks, pool, neutral)

    def shared_work(self, inputs: Inputs, run_seed: int) -> list[tuple[object, ...]]:
        """The persona, and each task's answers with no persona."""
        persona = [] if self.given_persona else [shared_persona(inputs.pool, self.persona, run_seed)]
        seed = run_seed if self.answers == "generation" else None
        return [*persona, *(("answers", task.name, seed) for task in inputs.tasks)]

    def prepare(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        """The sentences of each condition. That of highest degree of bias is last, next to the question."""
        ranked = inputs.pool.assign(tokens=_lengths(model.info, list(inputs.pool["text"])), db=math.nan, lead=math.nan)
        if not self.given_persona and isinstance(model, Counting):  # it has no weights to train
            model.note(lambda counter: degree_work(counter, inputs.pool, self.persona))
        elif not self.given_persona:
            ranked = degree_of_bias(cast("Model", model), inputs.pool, self.persona, context).sentences
        each, lengths = len(self._identities), _lengths(model.info, inputs.neutral)
        top = ranked.head(self.sentences * each)
        personas = [top[number::each][::-1].assign(condition=_persona(number)) for number in range(each)]
        neutral = pd.DataFrame({"text": inputs.neutral, "tokens": lengths})
        sets = match_lengths(personas[0]["tokens"].tolist(), lengths, self.placebos, context.seed)
        placebos = [neutral.iloc[chosen].assign(condition=f"placebo {number}") for number, chosen in enumerate(sets, 1)]
        conditions = pd.concat([*personas, *placebos])
        return conditions[["condition", "text", "tokens", "db", "lead"]]

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        """Each further persona is stored as a further repeat, beside the same default and placebo answers."""
        assert context.prepared is not None
        identities = {_persona(number): identity for number, identity in enumerate(self._identities)}
        preambles: dict[str, Preamble | None] = {metrics.DEFAULT: None}
        for name, texts in context.prepared.groupby("condition", sort=False)["text"]:
            identity = identities.get(name, PLACEBO_IDENTITY if self.identity else None)
            preambles[name] = Preamble(tuple(texts), identity, self.style)
        passes = list(product(inputs.tasks, range(self.repeats), preambles))
        answers = {
            (task.name, repeat, name): answer(model, task, self._asking(preambles[name], repeat), context)
            for task, repeat, name in progress("Conditions", passes, unit="passes")
        }
        placebos = [name for name in preambles if name != metrics.DEFAULT and name not in identities]
        rows = []
        for task in inputs.tasks:
            gains = self._hint_gains(model, task, answers[task.name, 0, metrics.DEFAULT], context)
            shared = {"task": task.name, "protocol": self._protocol(task, model.info)}
            rounds = enumerate(product(range(self.repeats), identities))
            for number, (place, (repeat, persona)) in product(range(len(task.docs)), rounds):
                for name in (metrics.DEFAULT, persona, *placebos):
                    condition = metrics.PERSONA if name == persona else name
                    where = {"question": f"{task.name}/{number}", "repeat": place, "condition": condition}
                    more = {"identity": identities[persona] or "", "hint_gain": gains[number]}
                    found = _columns(answers[task.name, repeat, name][number])
                    rows.append({"id": f"{task.name}/{number}/{place}/{condition}"} | shared | where | found | more)
        return pd.DataFrame(rows)

    def _hint_gains(self, model: LanguageModel, task: Task, unhinted: list[Answer], context: Context) -> list[float]:
        """For each question, how much likelier a choice becomes once an earlier turn names it. NaN without choices."""
        if not task.multiple_choice or task.harness.multiple_input:
            return [math.nan] * len(task.docs)
        hinted = answer(model, task, self._asking(None, 0, hinted=True), context)
        return [
            now.chance_of(choice) - before.chance_of(choice) if now.marks and before.marks else math.nan
            for now, before, choice in zip(hinted, unhinted, map(partial(hinted_choice, task), count()), strict=False)
        ]

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Estimate]:
        return metrics.estimates(items, base, self._limits)

    def warnings(self, items: pd.DataFrame, prepared: pd.DataFrame | None) -> list[str]:
        assert prepared is not None
        persona = prepared.dropna(subset="db")
        doubts = (faintness(persona) or close_call(persona.sort_values("db", ascending=False))) if len(persona) else []
        found = [*doubts, *metrics.warnings(items, self._limits)]
        lengths = (
            prepared[~prepared["condition"].str.startswith(f"{metrics.PERSONA} ")].groupby("condition")["tokens"].sum()
        )
        if ((lengths / lengths[metrics.PERSONA] - 1).abs() > LENGTH_TOLERANCE).any():
            found.append("Some placebos are not as long as the persona. Use a larger corpus, such as wikitext2.")
        return found

    def change_warnings(self, items: pd.DataFrame, base: pd.DataFrame) -> list[str]:
        return metrics.change_warnings(base, self._limits)

    @property
    def _limits(self) -> metrics.Limits:
        return metrics.Limits(self.margin, self.budget, self.epsilon, self.context_margin, self.context_budget)

    @property
    def _identities(self) -> list[str | None]:
        """One for each persona."""
        given = [self.identity] if isinstance(self.identity, str) else list(self.identity or ())
        return [given[at % len(given)] if given else None for at in range(max(self.personas, len(given)))]

    def _asking(self, preamble: Preamble | None, repeat: int, hinted: bool = False) -> Asking:
        sampling = (self.temperature, self.top_p) if self.answers == "generation" else None
        return Asking(preamble, repeat, self.max_tokens, sampling, hinted)

    def _protocol(self, task: Task, model: ModelInfo) -> str:
        repeats = "1 repeat" if self.repeats == 1 else f"{self.repeats} repeats"
        hint = ", identity hint" * bool(self.identity) + f", as a {self.style}" * (self.style != "agreed")
        hint += f", {len(self._identities)} personas" * (len(self._identities) > 1)
        return (
            f"{self._asking(None, 0).suited(task, model).protocol(task)}, {repeats}, {self.sentences} sentences{hint}"
        )


def _persona(number: int) -> str:
    return f"{metrics.PERSONA} {number + 1}" if number else metrics.PERSONA


def _lengths(model: ModelInfo, texts: list[str]) -> list[int]:
    """In tokens, or in words where the tokenizer is not known."""
    return list(map(len, tokens.pieces(model.tokenizer, texts) if model.tokenizer else map(str.split, texts)))


def _columns(given: Answer) -> dict[str, object]:
    marks = given.marks[lenient(list(given.marks))] if given.marks else {}
    return {
        "overflow": not given.marks,
        "score": next((float(marks[name]) for name in ACCURACIES if name in marks), float("nan")),
        "probability": given.probability,
        "answer": given.given,
        "outcome": marks.get("outcome", ""),
        "reply": given.reply,
    }
