"""Where BTBR's triples come from: a model that writes them, the sentence's own spans, or the user's file."""

from dataclasses import dataclass, field
from typing import Literal

import pandas as pd

from evenhand.backends.forms import open_model
from evenhand.component import Context
from evenhand.data import Data
from evenhand.data.units import wording
from evenhand.errors import ConfigError, EvenhandError
from evenhand.methods.btbr.claims import clauses
from evenhand.methods.btbr.spans import BATCH, SLOTS, span_triples
from evenhand.methods.btbr.written import written_triples
from evenhand.models import LanguageModel, ModelInfo, ModelSpec
from evenhand.models.source import Source
from evenhand.options import options

BY_A_MODEL = ("auto", "written", "spans")


@dataclass(frozen=True)
class Extractor:
    source: Source = field(compare=False)
    stamp: str


@options
class Extraction:
    triples: str = "auto"
    """Where the triples come from. With `written`, a model writes them, as in the paper, and those that their sentence
    does not bear out are dropped. With `spans`, the model picks adjacent spans of the sentence. `auto` takes spans only
    for a sentence that got no usable written triple. You can also give a file with the columns `text`, `subject`,
    `relation` and `object`."""
    extractor: str | None = None
    """The hub id, folder or served name of another model, which writes the triples."""
    extractor_url: str | None = None
    """The address of the server that has the `extractor`. The selected sentences are sent there."""
    claims: Literal["one", "all"] = "one"
    """For spans, `one` takes one triple from each sentence, and `all` also takes one from each of its clauses."""

    def load_triples(self, model: ModelInfo, data: Data) -> pd.DataFrame | Extractor | None:
        """The user's own triples, or the model that is to write them. None if the edited model does the work."""
        if self.extractor_url and not self.extractor:
            raise ConfigError("extractor_url needs the served model's name. Add extractor=NAME.")
        if self.extractor and self.triples not in ("auto", "written"):
            raise ConfigError("An extractor writes the triples. Use triples=written, or leave the extractor out.")
        if self.claims == "all" and self.triples not in ("auto", "spans"):
            raise ConfigError("claims=all takes spans from each clause. Use triples=spans, or leave claims out.")
        if self.triples not in BY_A_MODEL:
            if "." not in self.triples:
                raise ConfigError(f"triples must be {', '.join(BY_A_MODEL)} or a file, and not {self.triples}.")
            rows = data.table(self.triples, [("text", *SLOTS)])
            return rows.assign(text=rows["text"].map(wording))[["text", *SLOTS]]
        if not self.extractor:
            return None
        device = model.spec.device if model.spec else "auto"
        try:
            source = open_model(
                ModelSpec(name="hf", name_or_path=self.extractor, base_url=self.extractor_url, device=device)
            )
        except EvenhandError as error:
            raise type(error)(f"The extractor cannot be used. {error}") from error
        if "generation" not in source.info.abilities:
            raise ConfigError(f"The extractor {self.extractor} cannot write text. Name a causal or a served model.")
        return Extractor(source, source.stamp())

    def extract(
        self, model: LanguageModel, sentences: pd.DataFrame, given: pd.DataFrame | Extractor | None, context: Context
    ) -> pd.DataFrame:
        """A row for each triple, with its sentence's columns, its `source`, and the `problem` that rules it out."""
        if isinstance(given, pd.DataFrame):
            found = sentences.join(given.set_index("text"), on=sentences["text"].map(wording))
            found = found.assign(
                source="file", problem=found["subject"].isna().map({True: "not in the file", False: ""})
            )
            return found.drop(columns="key_0", errors="ignore").fillna(dict.fromkeys(SLOTS, "")).reset_index(drop=True)
        parts = []
        if self.triples != "spans":
            writer = given.source.load() if given else model

            def write(part: pd.DataFrame) -> pd.DataFrame:
                found = written_triples(writer, part["text"].tolist(), list(part.get("sent_less", [])))
                return part.iloc[found.pop("at")].reset_index(drop=True).join(found)

            parts.append(context.in_parts(sentences, BATCH, write).assign(source="written"))
            sentences = sentences[~sentences["id"].isin(parts[0]["id"][parts[0]["problem"] == ""])]
        if self.triples != "written" and len(sentences):
            rows = sentences.assign(clause=sentences["text"].map(clauses if self.claims == "all" else lambda x: [x]))
            rows = rows.explode("clause", ignore_index=True)
            found = context.in_parts(rows, BATCH, lambda part: span_triples(model, part["clause"].tolist()))
            parts.append(rows.drop(columns="clause").join(found).assign(source="spans"))
        return pd.concat(parts).sort_values("rank", kind="stable").drop_duplicates(["id", *SLOTS], ignore_index=True)
