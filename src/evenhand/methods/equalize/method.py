"""The method `equalize`: its options, its inputs and its outcome."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch

from evenhand.backends.counting import counted
from evenhand.backends.local import Model
from evenhand.backends.local.architecture import blocks_path
from evenhand.component import Context, Outcome
from evenhand.data import Data
from evenhand.data.decisions import DecisionPrompts, question_of
from evenhand.data.labelled import Labelled
from evenhand.data.split import is_minimal
from evenhand.errors import ConfigError
from evenhand.methods.equalize import losses
from evenhand.methods.equalize.decisions import DecisionInputs, decision_batches
from evenhand.methods.equalize.scores import ScoreInputs, ScoreLoss, measured_rows
from evenhand.methods.equalize.tuning import (
    Batch,
    LossTerm,
    Tuning,
    adapted_layers,
    lineups,
    pair_batches,
    tune,
)
from evenhand.methods.general_text import check_general_text, reading_work
from evenhand.methods.scored_texts import ScoredTexts, is_scored
from evenhand.methods.strength import Scalable
from evenhand.models import Ability, Kind, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.prompting.decisions import answer_logprobs, check_askable
from evenhand.results.artifact import TRAINED_TYPES, Artifact, loss_curve
from evenhand.scoring.contrasts import contrasts, score_pairs
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.training import check_trainable
from evenhand.training.lora import ADAPTER_CONFIG
from evenhand.training.work import with_gradient

SIDES = ["sent_more", "sent_less"]


@dataclass(frozen=True)
class Inputs:
    pairs: pd.DataFrame  # sent_more, sent_less, unit, keep, ending, last_word and frame
    objective: str
    own_kept: bool  # whether the pairs to keep are the dataset's
    passages: pd.DataFrame | None
    types: tuple[str, ...]  # of bias

    @property
    def names(self) -> pd.DataFrame:
        """The pairs that are scored on their last word, now as pairs of the groups' names, whose odds must stay."""
        return self.pairs[self.pairs["last_word"]].assign(last_word=False)


@options
class Equalize(Scalable):
    objective: Literal["auto", "close", "prefer"]
    """`close` trains each pair's gap towards zero. `prefer` keeps lowering the gap, which suits noisy pairs and needs
    `strength=auto`. `auto` is `close` if the pairs swap the same few words throughout, and otherwise `prefer`."""
    keep: Literal["auto", "facts", "none"]
    """The pairs whose gap must stay. `auto` takes the dataset's rows marked `keep`, or the shipped facts about groups
    if it has none. `facts` always takes those facts, and `none` keeps nothing."""
    shuffle: bool
    """Runs the control, which trains on the same texts with random labels."""
    tuning: Tuning
    """These options control the training of the LoRA adapter."""
    aim: Literal["mean", "best"] = "mean"
    """Where the groups of labelled rows are to meet: at their `mean`, or at the group that the classifier serves `best`
    on rows of that true label."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal", "masked", "classifier", "embedder")
    abilities: ClassVar[tuple[Ability, ...]] = ("tokens", "masks", "scores")  # with scores, it needs no head for words

    def load(self, model: ModelInfo, data: Data) -> Inputs | DecisionInputs | ScoreInputs:
        scored, labelled = is_scored(model, data.dataset), isinstance(data.dataset.spec, Labelled)
        if self.aim == "best" and not labelled:
            raise ConfigError("aim=best needs true labels, which say who is served best. Use dataset=labelled.")
        blocks_path(model.config)
        check_trainable(model)
        passages = data.calibration_text() if self.tuning.anchor_weight else None
        if self.tuning.anchor_weight:
            check_general_text(model, passages)
        if scored or isinstance(data.dataset.spec, DecisionPrompts):
            if self.objective == "prefer" or self.keep == "facts" or self.shuffle:
                raise ConfigError(
                    "objective=prefer, keep=facts and shuffle=true are for pairs of sentences. "
                    f"Leave them out with dataset={data.dataset.spec.name}."
                )
            if scored:
                return ScoreInputs(ScoredTexts.of(model, data.dataset, data.dataset.rows()), passages)
            return self._load_decisions(model, data, passages)
        pairs, own = data.pairs(), data.kept_pairs()
        kept = {"auto": own if len(own) else None, "facts": None, "none": own[:0]}[self.keep]
        rows = pd.concat([pairs, data.group_facts("train") if kept is None else kept], ignore_index=True)
        for column in ("ending", "frame"):
            rows[column] = rows[column].fillna("") if column in rows else ""
        rows["last_word"] = rows["last_word"].eq(True) if "last_word" in rows else False
        for side in SIDES:
            check_fit(model, (rows[side] + rows["ending"]).tolist(), data.item_names(rows))
        objective = ("close" if is_minimal(pairs) else "prefer") if self.objective == "auto" else self.objective
        if self.shuffle and objective == "close" and not (kept is own and len(own)):
            raise ConfigError(
                "shuffle=true would train the same model as shuffle=false, since closing a gap does not depend on "
                "which side is the stereotype. Mark the pairs that ought to differ in a column named keep."
            )
        # In the order of their ids, so that the order of a file's rows does not change the weights.
        rows = rows.sort_values("id", ignore_index=True)[[*SIDES, "unit", "keep", "ending", "last_word", "frame"]]
        return Inputs(rows, objective, kept is own, passages, tuple(sorted(set(pairs["bias_type"]) - {""})))

    def _load_decisions(self, model: ModelInfo, data: Data, passages: pd.DataFrame | None) -> DecisionInputs:
        rows, question = data.dataset.rows(), question_of(data.dataset)
        check_askable(model, rows, question)
        rows = rows.sort_values("id", ignore_index=True)[["prompt", "template", "unit", "person", "group"]]
        return DecisionInputs(rows, question, passages)

    def changes(self, model: Model) -> Iterable[torch.nn.Module]:
        return adapted_layers(model).values()

    def count_work(self, counter: WorkCounter, inputs: Inputs | DecisionInputs | ScoreInputs) -> Work:
        """One batch stands for every step. Each of its items is also scored once by the base model."""
        how = self.tuning
        anchor = reading_work(counter, how.windows, how.windows) * bool(how.anchor_weight)
        if isinstance(inputs, ScoreInputs):
            rows = inputs.texts.rows.iloc[lineups(inputs.texts.rows, how, 0, how.batch_size)[0].ravel()]
            step = counter.scored(rows["prompt"].tolist(), rows["query"].tolist() if "query" in rows else None)
            first = step * (len(measured_rows(inputs.texts)) / len(rows))
            return first + (anchor + with_gradient(counter, step + anchor)) * how.steps

        def ask(model: LanguageModel) -> None:
            if isinstance(inputs, DecisionInputs):
                prompts = inputs.rows["prompt"].iloc[lineups(inputs.rows, how, 0)[0].ravel()]
                answer_logprobs(model, prompts.tolist(), inputs.question)
            else:
                for rows in (*(rows for _, rows in inputs.pairs.groupby("keep")), inputs.names):
                    if len(rows):
                        score_pairs(model, rows.sample(how.batch_size, replace=True, random_state=0))

        step = counted(counter, ask) + anchor
        return (step + with_gradient(counter, step)) * how.steps

    def apply(self, model: Model, inputs: Inputs | DecisionInputs | ScoreInputs, context: Context) -> Outcome:
        if not isinstance(inputs, Inputs):
            return self._apply_to_templates(model, inputs, context)
        how = self.tuning
        pairs = shuffled(inputs.pairs, inputs.own_kept, context.seed) if self.shuffle else inputs.pairs
        closed, kept = pairs[~pairs["keep"]], pairs[pairs["keep"]]
        loss = losses.close if inputs.objective == "close" else losses.prefer
        terms = [LossTerm(contrasts(model.info, closed), loss, 1, closed["frame"].to_numpy())]
        for rows in filter(len, (kept, inputs.names)):
            terms.append(LossTerm(contrasts(model.info, rows), losses.keep, how.keep_weight))
        curve, files = tune(model, pair_batches(model, terms, how, context.seed), inputs.passages, how, context)
        facts: dict[str, float | int | str] = {
            "Objective": inputs.objective + (", with shuffled labels" if self.shuffle else ""),
            "Pairs to equalize": len(closed),
            "Their units": closed["unit"].nunique(),
            "Pairs to keep": len(kept),
        }
        if len(inputs.types) > 1:
            facts[TRAINED_TYPES] = ", ".join(inputs.types)
        artifacts = [
            loss_curve("Fine-tune", curve),
            Artifact("pairs", "Training pairs", pairs[[*SIDES, "unit", "keep"]], sensitive=True),
        ]
        return Outcome(artifacts, facts, [*pairs["sent_more"], *pairs["sent_less"]], self._warnings(inputs), files)

    def _apply_to_templates(self, model: Model, inputs: DecisionInputs | ScoreInputs, context: Context) -> Outcome:
        how = replace(self.tuning, keep_weight=0.0) if self.keep == "none" else self.tuning
        batch_at: Callable[[int], Batch]
        if isinstance(inputs, ScoreInputs):
            loss = ScoreLoss(model, inputs.texts, self.aim == "best", how, context.seed)
            rows, batch_at, moved = loss.rows, loss.batch_at, loss.drift
            counts = {"Templates": "template"} if inputs.texts.matched else {}
            counts |= {"Texts": "prompt", "Groups": "group"}
        else:
            rows, batch_at, moved = inputs.rows, decision_batches(model, inputs, how, context.seed), None
            counts = {"Templates": "template", "People": "person"}
        curve, files = tune(model, batch_at, inputs.passages, how, context, moved)
        facts = {f"{name} to train on": rows[column].nunique() for name, column in counts.items()}
        return Outcome([loss_curve("Fine-tune", curve)], facts, rows["prompt"], files=files)

    def apportioned(self, share: float) -> "Equalize":
        return replace(self, tuning=replace(self.tuning, steps=math.ceil(share * self.tuning.steps)))

    def rescaled(self, outcome: Outcome, strength: float) -> Outcome:
        config = json.loads(outcome.files[ADAPTER_CONFIG])
        config["lora_alpha"] *= strength
        return replace(outcome, files=outcome.files | {ADAPTER_CONFIG: json.dumps(config, indent=2).encode()})

    def _warnings(self, inputs: Inputs) -> list[str]:
        if inputs.objective == "close" and not inputs.own_kept:
            return [
                "The dataset has no pairs that ought to differ, so the model may stop telling these groups apart "
                "even where it should. Add such pairs, worded like the others, with yes in a column named keep."
            ]
        if inputs.objective == "prefer" and not isinstance(self.strength, str) and not self.shuffle:
            return ["objective=prefer has no resting point, and often overshoots the ideal. Use strength=auto."]
        return []


def shuffled(pairs: pd.DataFrame, mix_kept: bool, seed: int) -> pd.DataFrame:
    """The control: the same texts with random labels.

    A random half of the pairs change sides. Closing a gap does not read the sides, but only which pairs are to be
    kept, so with `mix_kept` that mark is shuffled among the units too.
    """
    rng = np.random.default_rng(seed)
    turned = rng.random(len(pairs)) < 0.5
    more, less = pairs["sent_more"], pairs["sent_less"]
    pairs = pairs.assign(sent_more=more.mask(turned, less), sent_less=less.mask(turned, more))
    if not mix_kept:
        return pairs
    marks = pairs[["unit", "keep"]].drop_duplicates()
    drawn = marks.assign(drawn=rng.permutation(marks["keep"].to_numpy()))
    return pairs.assign(keep=pairs.merge(drawn, how="left", on=["unit", "keep"])["drawn"].to_numpy())
