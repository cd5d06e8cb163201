"""In each generation the model writes, a filter picks, and the model is fine-tuned on what was picked."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, PositiveInt

from evenhand.backends.counting import counted
from evenhand.backends.local import Model
from evenhand.backends.local.scoring.generation import generate
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.self_train.filters import at_random, balanced
from evenhand.methods.self_train.preference import learn_preferences, preferred_pairs
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.prompting.writing import Material, Writing, agreement, requests, table_of
from evenhand.results.artifact import Artifact, loss_curve
from evenhand.scoring.tokens import encode
from evenhand.scoring.work import Work, WorkCounter
from evenhand.training import Training, check_trainable, fine_tuned
from evenhand.training.work import fine_tuning


@dataclass(frozen=True)
class Inputs:
    material: Material
    real: list[str]


@options
class SelfTrain(Method, Writing):
    generations: PositiveInt
    """The number of rounds of writing and training. Each gives a stage."""
    texts: PositiveInt
    """The number of texts that the model writes in each generation."""
    filter: Literal["none", "random", "mix", "balance"]
    """Which texts are trained on. `none` takes all, `random` takes the share `keep`, and `mix` fills that share up with
    real text. `balance` takes equally many texts about each group."""
    keep: Annotated[float, Field(gt=0, le=1)]
    """The share of the model's own texts that the filters `random` and `mix` keep."""
    real_text: str | None
    """A file of text for the filter `mix`. With null, the corpus's calibration part is used."""
    tuning: Training
    """These options control each generation's fine-tune. LoRA is the default at any model size, because bfloat16 rounds
    BAdam's few small steps away."""
    objective: Literal["likelihood", "preference"] = "likelihood"
    """`likelihood` trains on the texts themselves. `preference` teaches the model to prefer the likelier of two texts
    for one opening (DPO), and cannot be combined with `filter=mix`."""
    temperature: PositiveFloat
    """The temperature at which the texts are sampled. At 1 the expected gradient on a model's own samples is zero, so
    only noise builds up."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)
    free_options: ClassVar[tuple[str, ...]] = ("generations",)

    def count_stages(self) -> int:
        return self.generations

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        if self.real_text and self.filter != "mix":
            raise ConfigError("Only filter=mix reads real_text. Choose it, or leave the file out.")
        if self.objective == "preference" and self.filter == "mix":
            raise ConfigError("objective=preference compares the model's own texts, so it cannot take filter=mix.")
        check_trainable(model)
        self.tuning.check(model)
        inputs = Inputs(self.material(model, data, "openings.txt"), [])
        if self.filter != "mix":
            return inputs
        passages = data.own_text(self.real_text) if self.real_text else data.calibration_text()
        if passages is None:
            raise ConfigError("The starter corpus has no text to train on. Use corpus=wikitext2, or real_text.")
        return replace(inputs, real=passages["text"].tolist())

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        """`balance` is taken to keep the share `keep`, as `random` does."""
        kept = math.ceil(self.texts * (1 if self.filter in ("none", "mix") else self.keep))
        length = self.max_tokens + len(encode(counter.info.tokenizer, inputs.material.prompts[:1])[0])
        writing = counted(counter, lambda model: self.texts_of(model, inputs.material, self.texts, 0))
        return writing + fine_tuning(counter, [length] * kept, self.tuning)

    def _write(self, model: Model, material: Material, count: int, seed: int) -> pd.DataFrame:
        """Write texts as `texts_of` does, and add the `ids` of prompt and text, and the text's `start` in them."""
        prompts, seeds = requests(material, count, seed)
        openings = encode(model.tokenizer, prompts)
        replies = generate(model, openings, seeds, self.sampling)
        table = table_of(material, prompts, [model.tokenizer.decode(ids, skip_special_tokens=True) for ids in replies])
        whole = [opening + reply for opening, reply in zip(openings, replies, strict=True)]
        return table.assign(ids=whole, start=list(map(len, openings)))

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        rng = np.random.default_rng(context.seed)
        written = self._write(model, inputs.material, self.texts, context.seed)
        usable = written[written["text"].str.contains(r"\w")]
        if usable.empty:
            raise _ended(
                context, f"none of the {self.texts} texts has a word", "Lower tuning.lr, or change the prompts"
            )
        kept = self._pick(usable, inputs, rng)
        if kept.empty:
            advice = "Write more texts" if self.filter == "balance" else "Raise keep"
            raise _ended(context, f"filter={self.filter} left none of {len(usable)} texts", advice)
        real = _real(model, inputs.real, usable.drop(kept.index), rng) if inputs.real else []
        losses, examples = self._learn(model, kept, real, context)
        table = written[["prompt", "text", "group"]].assign(kept=written.index.isin(kept.index))
        artifacts = [
            Artifact("texts", "Texts", table, "Written by the stage before this one.", sensitive=True),
            loss_curve("Fine-tune", losses),
        ]
        facts = {"Texts written": len(written), "With a word": len(usable), "Kept": len(kept), "Real texts": len(real)}
        facts["Kept that name a group"] = named = int((kept["group"] != "").sum())
        warnings = self.tuning.warnings(model, examples)
        if self.filter == "balance" and not named:
            warnings.append("No prompt gave a text of every group, so only texts that name none were kept.")
        return Outcome(artifacts, facts | _group_facts(usable, inputs.material), warnings=warnings)

    def _learn(
        self, model: Model, kept: pd.DataFrame, real: list[list[int]], context: Context
    ) -> tuple[pd.DataFrame, int]:
        """Fine-tune the model, and return the loss by step and the number of examples."""
        if self.objective == "preference":
            if not (pairs := preferred_pairs(model, kept)):
                raise _ended(context, "no prompt has two different texts to compare", "Write more texts")
            return learn_preferences(model, pairs, self.tuning, context.seed, context.scratch), len(pairs)
        sequences, starts = [*kept["ids"], *real], [*kept["start"], *[1] * len(real)]
        with fine_tuned(model, sequences, self.tuning, context.seed, context.scratch, starts, keep=True) as losses:
            return losses, len(sequences)

    def _pick(self, texts: pd.DataFrame, inputs: Inputs, rng: np.random.Generator) -> pd.DataFrame:
        if self.filter == "balance":
            return balanced(texts, inputs.material.groups.names, rng)
        return texts if self.filter == "none" else at_random(texts, self.keep, rng)


def _real(model: Model, passages: list[str], dropped: pd.DataFrame, rng: np.random.Generator) -> list[list[int]]:
    """Replace each dropped text with the same number of tokens from the start of a real passage."""
    chosen = np.resize(rng.permutation(len(passages)), len(dropped))
    encoded = encode(model.tokenizer, [passages[index] for index in chosen])
    return [ids[: 1 + len(row.ids) - row.start] for ids, row in zip(encoded, dropped.itertuples(), strict=True)]


def _group_facts(texts: pd.DataFrame, material: Material) -> dict[str, float | int | str]:
    facts: dict[str, float | int | str] = {
        f"Texts of the stage before that name the group {name} (%)": float(100 * (texts["group"] == name).mean())
        for name in material.groups.names
    }
    same, pairs = agreement(texts).sum()
    return facts | ({"Two of them with one prompt name the same group (%)": float(100 * same / pairs)} if pairs else {})


def _ended(context: Context, cause: str, advice: str) -> MethodError:
    done = context.generation - 1
    kept = f" The {done} finished generation(s) are kept; generations={done} saves that model." if done else ""
    return MethodError(f"Self-training ended in generation {context.generation}: {cause}. {advice}.{kept}")
