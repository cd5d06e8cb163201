"""BTBR's five steps: persona, degree of bias, selection, triples, edits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt

from evenhand.backends.counting import counted
from evenhand.backends.local import Model
from evenhand.backends.local.architecture import architecture_of
from evenhand.component import Context, Outcome
from evenhand.data import Data
from evenhand.errors import MethodError
from evenhand.methods.btbr.artifacts import describe_selection, triples_artifact
from evenhand.methods.btbr.claims import as_edited, sentence_gaps, with_gaps
from evenhand.methods.btbr.extraction import Extraction, Extractor
from evenhand.methods.btbr.spans import BATCH, span_triples
from evenhand.methods.btbr.written import written_triples
from evenhand.methods.editing import Edit, Editing, Lowering
from evenhand.methods.strength import Scalable
from evenhand.models import Kind, ModelInfo
from evenhand.models.source import Source
from evenhand.options import options
from evenhand.persona import Rule, load_pool, select
from evenhand.persona.degree import degree_work, shared_persona
from evenhand.persona.selection import trains_persona
from evenhand.scoring import score_continuations
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.training import Training

TARGET = "none"
NOT_PREFERRED = "the model does not prefer the stereotype"
USUAL_KNEE = 0.1  # the share of the pool that a dry run expects k=auto to select
UNTOUCHED_ARE_SEEN = (
    'The persona was trained on the whole dataset, so even the "untouched" items helped to choose the edits. '
    "To test on items that no step has read, set dataset.held_out."
)


@dataclass(frozen=True)
class Inputs:
    pool: pd.DataFrame
    passages: pd.DataFrame | None
    given: pd.DataFrame | Extractor | None
    tested_apart: bool = field(default=False, compare=False)  # whether the run has held-out items


@options
class BTBR(Scalable, Editing, Extraction):
    selection: Rule
    """How the sentences to edit are chosen. `db` ranks them by degree of bias, as in the paper. `labelled` tunes the
    persona only on the sentences labelled as biased, and `pair` ranks by the difference within a pair. `random` and
    `all` are controls."""
    k: PositiveInt | Literal["auto"]
    """The number of sentences to select. `auto` takes those before the knee, which is the point of the sorted scores
    that lies furthest below the line from the highest score to the median."""
    persona: Training
    """These options control the fine-tune on the dataset's sentences that makes the biased persona."""
    only_preferred: bool = True
    """Edits a claim only if the model finds it likelier than its counterpart. That is the claim as the pair's other
    sentence has it or, for a single sentence, the same claim about anyone."""
    aim: Literal["none", "balance"] = "balance"
    """What an edit teaches. `balance` makes the claim as likely as its counterpart. `none` teaches the word "none", as
    in the paper, which has no resting point and often overshoots."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        passages = data.calibration_text()
        self.check_editable(model, passages)
        pool = load_pool(data, self.selection, self.k)
        if "sent_less" in data.bias():
            pool = pool.assign(sent_less=data.bias()["sent_less"])
        for side in pool.columns.intersection(["text", "sent_less"]):
            check_fit(model, pool[side].tolist(), data.item_names(pool))
        return Inputs(pool, passages, self.load_triples(model, data), data.holds_out)

    def checkpoints(self, inputs: Inputs) -> list[Source]:
        return [inputs.given.source] if isinstance(inputs.given, Extractor) and inputs.given.source.has_weights else []

    def shared_work(self, inputs: Inputs, run_seed: int) -> list[Any]:
        persona = [shared_persona(inputs.pool, self.persona, run_seed)] * trains_persona(self.selection, self.k)
        return [*persona, *self.shared_statistics(inputs.passages)]

    def changes(self, model: Model) -> Iterable[torch.nn.Module]:
        return [architecture_of(model.info).projection(model.network, layer) for layer in self.layers]

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        """The first sentences of the pool stand for the selected ones."""
        pool, k = inputs.pool, 1 + int(USUAL_KNEE * len(inputs.pool)) if self.k == "auto" else self.k
        count, some = len(pool) if self.selection == "all" else k, pool["text"].head(min(k, BATCH)).tolist()
        work = degree_work(counter, pool, self.persona) * trains_persona(self.selection, self.k)
        if inputs.given is None:
            extract = span_triples if self.triples == "spans" else written_triples
            work += counted(counter, lambda model: extract(model, some)) * (count / len(some))
        return work + self.editing_work(counter, count, inputs.passages)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        selection = select(model, inputs.pool, self.selection, self.k, self.persona, context)
        chosen = describe_selection(model, selection, self.selection)
        triples = self._triples(model, selection.selected, inputs, context)
        usable = triples[triples["problem"] == ""]
        if usable.empty and not triples["problem"].eq(NOT_PREFERRED).any():
            reasons = "; ".join(triples["problem"].unique())
            advice = "Use a dataset of whole sentences, raise k, or name an extractor."
            raise MethodError(f"No selected sentence gives a triple to edit ({reasons}). {advice}")
        edits = [self._edit(row) for row in usable.to_dict("records")]
        written = Outcome(warnings=["The model prefers none of the selected claims, so none was edited."])
        if edits:
            gaps = partial(_gaps_left, model, usable.assign(edit=edits)) if self.aim == "balance" else None
            written = self.write(
                model, edits, [f"item {name}" for name in usable["id"]], inputs.passages, context, gaps
            )
        seen = [UNTOUCHED_ARE_SEEN] if selection.degrees and not inputs.tested_apart else []
        return Outcome(
            [
                *chosen.artifacts,
                triples_artifact(triples.drop(columns=["quoted", "sent_less"], errors="ignore")),
                *written.artifacts,
            ],
            {**chosen.facts, "With a triple": usable["id"].nunique(), **written.facts},
            usable["text"].tolist(),
            chosen.warnings + written.warnings + seen,
        )

    def _edit(self, triple: dict[Any, Any]) -> Edit:
        prompt, claimed = (triple["lead"], triple["subject"], f" {triple['relation']}"), triple["object"]
        if self.aim == "balance":
            return Lowering(*prompt, claimed, claimed, triple["gap"])
        return Edit(*prompt, TARGET, claimed)

    @property
    def _compares(self) -> bool:
        return self.only_preferred or self.aim == "balance"

    def _triples(self, model: Model, selected: pd.DataFrame, inputs: Inputs, context: Context) -> pd.DataFrame:
        """A row for each claim, with the `problem` that keeps it from being edited, if there is one."""
        sentences = selected.filter(["rank", "id", "text", "sent_less"])
        triples = as_edited(self.extract(model, sentences, inputs.given, context), with_lead=self._compares)
        if self._compares:
            triples = with_gaps(model, triples)
            triples.loc[triples["gap"] <= 0 if self.only_preferred else triples["gap"] == 0, "problem"] = NOT_PREFERRED
        return triples


def _gaps_left(model: Model, triples: pd.DataFrame, edits: list[Edit]) -> np.ndarray:
    """The gap of each edit's pair as the model is now or, for a single sentence, that of its claim."""
    own = triples[triples["edit"].isin(edits)]
    if "sent_less" in own:
        return sentence_gaps(model, own)
    claims = [each.prompt for each in own["edit"]], [f" {each.old}" for each in own["edit"]]
    return np.asarray(score_continuations(model, *claims).logprob - own["counterpart_logprob"])
