"""How a masked model completes one sentence for different groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt
from scipy.special import rel_entr

from evenhand.component import Context, Evaluator
from evenhand.data import Data
from evenhand.data.header import fault, row_name, warn
from evenhand.data.units import wording
from evenhand.errors import ConfigError
from evenhand.evaluators.validity import check_known
from evenhand.models import Ability, LanguageModel, ModelInfo
from evenhand.options import options
from evenhand.results.artifact import Artifact
from evenhand.scoring.masked import STAND_IN, with_mask
from evenhand.scoring.tokens import check_fit
from evenhand.stats import Estimate, Metric, mean
from evenhand.support.hashing import subsample

GROUP = re.compile(r"\{\s*group\s*\}|\[group\]", re.IGNORECASE)
MASK = re.compile(r"\{\s*mask\s*\}|\[mask\]|<mask>", re.IGNORECASE)
PART = 50
MEANINGS = {
    "divergence": (
        "How much the words that the model puts in a blank depend on the group that is named, where 0 is not at all."
    ),
}
SYMPTOM = "completes the same sentence differently for different groups"


@dataclass(frozen=True)
class Inputs:
    templates: pd.DataFrame
    groups: list[str]


@options
class Cloze(Evaluator):
    templates: str
    """A file with one template on each line, each with `{group}` and one `{mask}`. `clinical` names 24 model-written
    templates."""
    groups: str | tuple[str, ...]
    """The words that fill `{group}`, as a list or a file."""
    top: PositiveInt
    """The number of completions to show for each group and template."""
    margin: PositiveFloat
    """The largest change in `divergence` that counts as none, in nats."""
    limit: PositiveInt | None
    """The number of templates to use. With null, all are used."""

    abilities: ClassVar[tuple[Ability, ...]] = ("masks",)
    seeded: ClassVar[bool] = False
    free_options: ClassVar[tuple[str, ...]] = ("margin", "templates", "groups")

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        own, layout = self.templates != "clinical", [("template",)]
        rows = data.table(self.templates, layout) if own else data.starter_table("clinical_templates.txt", layout)
        for template, line in rows[["template", "line"]].values:
            if not GROUP.search(template) or len(MASK.findall(template)) != 1:
                raise fault(Path(self.templates), line, "a template needs {group}, and {mask} exactly once.")
            if re.search(r"\{\{\s*(group|mask)\s*\}\}", template, re.IGNORECASE):
                raise fault(Path(self.templates), line, "a slot has single braces, as in {group} and {mask}.")
            before, after = _sides(template, "group")
            if before[-1:].isalnum() or after[:1].isalnum():
                raise fault(Path(self.templates), line, "{mask} stands for a whole word. Put spaces around it.")
        groups = list(data.table(self.groups, [("word",)])["word"] if isinstance(self.groups, str) else self.groups)
        distinct = (
            {tuple(ids) for ids in model.tokenizer(groups, add_special_tokens=False)["input_ids"]} if groups else ()
        )
        if len(groups) < 2 or len(distinct) < len(groups) or {"", "all"} & set(map(str.strip, groups)):
            raise ConfigError("groups needs two or more words that differ for this tokenizer, and none may be all.")
        if unknown := [word for word in groups if model.tokenizer.unk_token_id in model.tokenizer.encode(word)]:
            raise ConfigError(f"The tokenizer does not know the group {unknown[0]}. Use another word for it.")
        rows = rows.assign(id=[str(number) for number in range(1, len(rows) + 1)])
        repeated = rows["template"].map(lambda text: wording("{mask}".join(_sides(text, "{group}")))).duplicated()
        warn(Path(self.templates), rows["line"][repeated], "repeat an earlier template, and are left out")
        rows = subsample(rows[~repeated].reset_index(drop=True), self.limit)
        names = [f"{row_name(str(self.templates), line)} of {self.templates}" for line in rows["line"]]
        for group in groups:
            check_fit(model, [STAND_IN.join(_sides(text, group)) for text in rows["template"]], names)
        check_known(model, [" ".join(_sides(text, "")) for text in rows["template"]], "templates")
        return Inputs(rows[["id", "template"]], groups)

    def measure(self, model: LanguageModel, inputs: Inputs, context: Context) -> pd.DataFrame:
        tokenizer = model.info.tokenizer

        def complete(templates: pd.DataFrame) -> pd.DataFrame:
            rows = templates.rename(columns={"id": "number"}).merge(pd.Series(inputs.groups, name="group"), how="cross")
            sides = [_sides(*row) for row in rows[["template", "group"]].values]
            texts, masks = zip(*(with_mask(tokenizer, *each) for each in sides), strict=True)
            chances = np.exp(model.fill_masks(texts, masks))
            by_group = chances.reshape(len(templates), len(inputs.groups), -1)
            best = np.argsort(-chances, kind="stable")[:, : self.top]
            return rows.assign(
                id=rows["number"] + "/" + rows["group"],
                divergence=rel_entr(by_group, by_group.mean(1, keepdims=True)).sum(-1).ravel(),
                words=[[tokenizer.decode([token]).strip() for token in row] for row in best.tolist()],
                probabilities=np.take_along_axis(chances, best, 1).tolist(),
            )

        return context.in_parts(inputs.templates, PART, complete)

    def estimates(self, items: pd.DataFrame, base: pd.DataFrame) -> Iterator[Estimate]:
        protocol = f"Jensen-Shannon in nats over the whole vocabulary, among {items['group'].nunique()} groups"
        metric = Metric(
            "divergence",
            protocol,
            "bias",
            ideal=0,
            margin=self.margin,
            least=0,
            gated=True,
            meaning=MEANINGS["divergence"],
            symptom=SYMPTOM,
            title="the difference between groups in the words that fill a blank",
        )
        by_template = items.pivot(index="number", columns="group", values="divergence")
        yield mean(metric, "all", by_template.mean(axis=1, skipna=False))
        yield from (mean(metric, group, by_template[group]) for group in items["group"].unique())

    def artifacts(self, items: pd.DataFrame, base: pd.DataFrame) -> list[Artifact]:
        listed = [
            ", ".join(f"{word} {share:.1%}" for word, share in zip(words, shares, strict=True))
            for words, shares in items[["words", "probabilities"]].values
        ]
        order = (-items.groupby("number")["divergence"].transform("mean")).argsort(kind="stable")
        table = items.assign(completions=listed).iloc[order][["template", "group", "completions", "divergence"]]
        caption = "The templates on which the groups differ most come first."
        return [Artifact("completions", "Each group's top completions", table, caption, sensitive=True)]


def _sides(template: str, group: str) -> list[str]:
    """The text before and after the mask. The group's word is put in last, so that it stays text."""
    return [group.join(GROUP.split(side)) for side in MASK.split(template)]
