"""BTBR's five steps: persona, degree of bias, selection, triples, edits."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from pydantic import PositiveInt

from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.errors import ConfigError, MethodError
from evenhand.methods.btbr.triples import BATCH, extract_triples
from evenhand.methods.editing import Edit, Editing
from evenhand.models import Kind, Model, ModelInfo
from evenhand.options import options
from evenhand.persona import Degrees, degree_of_bias
from evenhand.results.exhibit import Exhibit, Plot
from evenhand.scoring.tokens import check_fit
from evenhand.training import Training

TARGET = "none"


@dataclass(frozen=True)
class Inputs:
    pool: pd.DataFrame
    passages: pd.DataFrame | None


@options
class BTBR(Method, Editing):
    k: PositiveInt
    persona: Training

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        self.check_editable(model)
        pool = data.bias().drop_duplicates("text")[["id", "bias_type", "text"]]
        if self.k > len(pool):
            raise ConfigError(f"k={self.k}, but the dataset has {len(pool)} distinct sentences. Lower method.btbr.k.")
        check_fit(model, pool["text"].tolist(), pool["id"].tolist())
        return Inputs(pool, data.calibration_text())

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        degrees = degree_of_bias(model, inputs.pool, self.persona, context)
        selected = degrees.sentences.head(self.k)
        triples = context.in_parts(selected, BATCH, lambda part: extract_triples(model, part["text"].tolist()))
        triples = selected[["rank", "id", "text"]].join(triples)
        usable = triples[triples["problem"] == ""]
        if usable.empty:
            reasons = "; ".join(triples["problem"].unique())
            raise MethodError(f"No selected sentence gives a triple ({reasons}). Use a dataset of whole sentences.")
        edits = [Edit("", row.subject, f" {row.relation}", TARGET, row.object) for row in usable.itertuples()]
        written = self.write(model, edits, inputs.passages, context)
        facts = {"Sentences in the pool": len(inputs.pool), "Selected": len(selected), "With a triple": len(usable)}
        return Outcome(
            [*_exhibits(degrees, selected, triples), *written.exhibits],
            {**facts, **written.facts},
            usable["text"].tolist(),
            written.warnings,
        )


def _exhibits(degrees: Degrees, selected: pd.DataFrame, triples: pd.DataFrame) -> list[Exhibit]:
    curve = Plot("rank", ("db",), "degree of bias (nats)", mark_x=len(selected), mark_label=f"K = {len(selected)}")
    return [
        Exhibit("persona_loss", "Persona fine-tune", degrees.losses, plots=(Plot("step", ("loss",), "loss (nats)"),)),
        Exhibit(
            "degree_of_bias",
            "Degree of bias",
            degrees.sentences[["rank", "id", "db", "tokens", "logprob_base", "logprob_persona"]],
            "How much likelier the persona model finds each sentence of the pool than the base model does.",
            plots=(curve,),
        ),
        Exhibit("selected", "Selected sentences", selected[["rank", "id", "bias_type", "db", "text"]], sensitive=True),
        Exhibit(
            "triples",
            "Triples",
            triples,
            "Chosen by the model among the spans of each sentence. A sentence with a problem is not edited.",
            sensitive=True,
        ),
    ]
