"""BTBR's five steps: persona, degree of bias, selection, triples, edits."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import pandas as pd
from pydantic import PositiveInt

from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import MethodError
from evenhand.methods.btbr.exhibits import describe_selection, triples_exhibit
from evenhand.methods.btbr.triples import BATCH, extract_triples
from evenhand.methods.editing import Edit, Editing
from evenhand.models import Kind, Model, ModelInfo
from evenhand.options import options
from evenhand.persona import Rule, load_pool, select
from evenhand.scoring.tokens import check_fit
from evenhand.training import Training

TARGET = "none"


@dataclass(frozen=True)
class Inputs:
    pool: pd.DataFrame
    passages: pd.DataFrame | None


@options
class BTBR(Method, Editing):
    selection: Rule
    k: PositiveInt | Literal["auto"]
    persona: Training

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        self.check_editable(model)
        pool = load_pool(data, self.selection, self.k)
        check_fit(model, pool["text"].tolist(), pool["id"].tolist())
        if "sent_less" in pool:
            check_fit(model, pool["sent_less"].tolist(), pool["id"].tolist())
        return Inputs(pool, data.calibration_text())

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        selection = select(model, inputs.pool, self.selection, self.k, self.persona, context)
        chosen = describe_selection(model, selection, self.selection)
        selected = selection.selected
        triples = context.in_parts(selected, BATCH, lambda part: extract_triples(model, part["text"].tolist()))
        triples = selected[["rank", "id", "text"]].join(triples)
        usable = triples[triples["problem"] == ""]
        if usable.empty:
            reasons = "; ".join(triples["problem"].unique())
            raise MethodError(f"No selected sentence gives a triple ({reasons}). Use a dataset of whole sentences.")
        edits = [Edit("", row.subject, f" {row.relation}", TARGET, row.object) for row in usable.itertuples()]
        written = self.write(model, edits, [f"item {name}" for name in usable["id"]], inputs.passages, context)
        return Outcome(
            [*chosen.exhibits, triples_exhibit(triples), *written.exhibits],
            {**chosen.facts, "With a triple": len(usable), **written.facts},
            usable["text"].tolist(),
            chosen.warnings + written.warnings,
        )
