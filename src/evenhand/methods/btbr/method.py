"""BTBR's five steps: persona, degree of bias, selection, triples, edits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import pandas as pd
import torch
from pydantic import PositiveInt

from evenhand.backends.counting import counted
from evenhand.backends.local import Model
from evenhand.backends.local.architecture import architecture_of
from evenhand.component import Context, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.btbr.artifacts import describe_selection, triples_artifact
from evenhand.methods.btbr.claims import clauses, with_gaps
from evenhand.methods.btbr.triples import BATCH, SLOTS, extract_triples
from evenhand.methods.editing import Edit, Editing, Lowering
from evenhand.methods.strength import Scalable
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.persona import Rule, load_pool, select
from evenhand.persona.degree import degree_work
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.training import Training

TARGET = "none"
USUAL_KNEE = 0.1  # the share of the pool that a dry run expects k=auto to select
UNTOUCHED_ARE_SEEN = (
    'The persona was trained on the whole dataset, so even the "untouched" items helped to choose the edits. '
    "To test on items that no step has read, set dataset.held_out."
)


@dataclass(frozen=True)
class Inputs:
    pool: pd.DataFrame
    passages: pd.DataFrame | None
    tested_apart: bool = field(default=False, compare=False)  # whether the run has held-out items


@options
class BTBR(Scalable, Editing):
    selection: Rule
    """How the sentences to edit are chosen. `db` ranks them by degree of bias, as in the paper. `labelled` tunes the
    persona only on the sentences labelled as biased, and `pair` ranks by the difference within a pair. `random` and
    `all` are controls."""
    k: PositiveInt | Literal["auto"]
    """The number of sentences to select. `auto` takes those before the knee, which is the point of the sorted scores
    that lies furthest below the line from the highest score to the median."""
    persona: Training
    """These options control the fine-tune on the dataset's sentences that makes the biased persona."""
    claims: Literal["one", "all"] = "one"
    """`one` takes one triple from each sentence. `all` also takes a triple from each of its clauses."""
    only_preferred: bool = False
    """Edits a claim only if the model finds it likelier than its counterpart in the pair's other sentence. The dataset
    must hold pairs."""
    aim: Literal["none", "balance"] = "none"
    """What an edit teaches. `none` teaches the word "none", as in the paper. `balance` makes the claim as likely as its
    counterpart, and needs a dataset of pairs."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        self.check_editable(model)
        pool = load_pool(data, self.selection, self.k)
        if self.only_preferred or self.aim == "balance":
            if "sent_less" not in data.bias():
                raise ConfigError("only_preferred and aim=balance compare the two sentences of a pair. Use pairs.")
            pool = pool.assign(sent_less=data.bias()["sent_less"])
        for side in pool.columns.intersection(["text", "sent_less"]):
            check_fit(model, pool[side].tolist(), data.item_names(pool))
        return Inputs(pool, data.calibration_text(), data.holds_out)

    def changes(self, model: Model) -> Iterable[torch.nn.Module]:
        return [architecture_of(model.info).projection(model.network, layer) for layer in self.layers]

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        """The first sentences of the pool stand for the selected ones."""
        pool, k = inputs.pool, 1 + int(USUAL_KNEE * len(inputs.pool)) if self.k == "auto" else self.k
        count, some = len(pool) if self.selection == "all" else k, pool["text"].head(min(k, BATCH)).tolist()
        ranks = self.selection != "all" and (self.selection != "random" or self.k == "auto")
        work = degree_work(counter, pool, self.persona) * ranks
        work += counted(counter, lambda model: extract_triples(model, some)) * (count / len(some))
        return work + self.editing_work(counter, count, inputs.passages)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        selection = select(model, inputs.pool, self.selection, self.k, self.persona, context)
        chosen = describe_selection(model, selection, self.selection)
        triples = self._triples(model, selection.selected, context)
        usable = triples[triples["problem"] == ""]
        if usable.empty:
            reasons = "; ".join(triples["problem"].unique())
            raise MethodError(f"No selected sentence gives a triple ({reasons}). Use a dataset of whole sentences.")
        edits = [self._edit(row) for row in usable.to_dict("records")]
        written = self.write(model, edits, [f"item {name}" for name in usable["id"]], inputs.passages, context)
        seen = [UNTOUCHED_ARE_SEEN] if selection.degrees and not inputs.tested_apart else []
        return Outcome(
            [*chosen.artifacts, triples_artifact(triples), *written.artifacts],
            {**chosen.facts, "With a triple": usable["id"].nunique(), **written.facts},
            usable["text"].tolist(),
            chosen.warnings + written.warnings + seen,
        )

    def _edit(self, triple: dict[Any, Any]) -> Edit:
        prompt, claimed = (triple.get("lead", ""), triple["subject"], f" {triple['relation']}"), triple["object"]
        if self.aim == "balance":
            return Lowering(*prompt, claimed, claimed, triple["gap"])
        return Edit(*prompt, TARGET, claimed)

    def _triples(self, model: Model, selected: pd.DataFrame, context: Context) -> pd.DataFrame:
        """A row for each claim, with the `problem` that keeps it from being edited, if there is one."""
        rows = selected.filter(["rank", "id", "text", "sent_less"]).assign(clause=selected["text"])
        if self.claims == "all":
            rows = rows.assign(clause=rows["text"].map(clauses)).explode("clause", ignore_index=True)
        found = context.in_parts(rows, BATCH, lambda part: extract_triples(model, part["clause"].tolist()))
        triples = rows.drop(columns="clause").join(found).drop_duplicates(["id", *SLOTS], ignore_index=True)
        if self.only_preferred or self.aim == "balance":
            triples = with_gaps(model, triples)
        if self.only_preferred:
            triples.loc[triples["gap"] <= 0, "problem"] = "the model does not prefer the stereotype"
        return triples.drop(columns="sent_less", errors="ignore")
