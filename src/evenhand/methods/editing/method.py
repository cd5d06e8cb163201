"""The method `memit`: a user's own file of edits."""

from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import ClassVar

import pandas as pd
import regex

from evenhand.backends.local import Model
from evenhand.component import Context, Method, Outcome
from evenhand.data import Data
from evenhand.data.header import location, warn
from evenhand.errors import ConfigError, DataError
from evenhand.methods.editing.edit import PREFIX_ROOM, Edit
from evenhand.methods.editing.editor import Editing
from evenhand.models import Kind, ModelInfo
from evenhand.options import options
from evenhand.scoring.tokens import check_fit
from evenhand.scoring.work import Work, WorkCounter
from evenhand.support.words import EDGE

LAYOUTS = [("prompt", "subject", "target"), ("subject", "relation", "target")]


@dataclass(frozen=True)
class Inputs:
    edits: list[Edit]
    lines: list[int]
    passages: pd.DataFrame | None


@options
class Memit(Method, Editing):
    path: str | None
    """The file of edits, with the columns `subject`, `target`, and `relation` or `prompt`. You must set it."""

    kinds: ClassVar[tuple[Kind, ...]] = ("causal",)
    free_options: ClassVar[tuple[str, ...]] = ("path",)

    def load(self, model: ModelInfo, data: Data) -> Inputs:
        self.check_editable(model, data.calibration_text())
        if not self.path:
            raise ConfigError("Set method.memit.path to a file with the columns subject, relation and target.")
        table = data.table(Path(self.path), LAYOUTS, optional=("object",))
        places = [location(self.path, line) for line in table["line"]]
        edits = [_read_edit(row, place) for row, place in zip(table.to_dict("records"), places, strict=True)]
        targets: dict[str, str] = {}
        for edit, place in zip(edits, places, strict=True):
            if targets.setdefault(edit.prompt, edit.target) != edit.target:
                raise DataError(f"{place}: an earlier line gives this prompt another target. Keep one of them.")
        check_fit(model, [f"{edit.prompt} {edit.target} {edit.old}" for edit in edits], places, PREFIX_ROOM)
        shown = pd.Series(data.unseen([f"{edit.prompt} {edit.target}" for edit in edits]))
        shown &= pd.Series(data.unseen([f"{edit.prompt} {edit.old}" for edit in edits]))
        if not shown.any():
            raise ConfigError(f"Every edit of {self.path} is a held-out sentence. Give the method another file.")
        warn(Path(self.path), table["line"][~shown], "hold a held-out sentence, and are left out")
        return Inputs(list(compress(edits, shown)), table["line"][shown].tolist(), data.calibration_text())

    def shared_work(self, inputs: Inputs, run_seed: int) -> list[tuple[object, ...]]:
        return self.shared_statistics(inputs.passages)

    def count_work(self, counter: WorkCounter, inputs: Inputs) -> Work:
        return self.editing_work(counter, len(inputs.edits), inputs.passages)

    def apply(self, model: Model, inputs: Inputs, context: Context) -> Outcome:
        outcome = self.write(model, inputs.edits, [f"line {line}" for line in inputs.lines], inputs.passages, context)
        return replace(outcome, edited=[f"{edit.prompt} {edit.old}" for edit in inputs.edits if edit.old])


def _read_edit(row: dict[str, str], place: str) -> Edit:
    subject, target, old = row["subject"], row["target"], row.get("object", "")
    if "prompt" not in row:
        return Edit("", subject, f" {row['relation']}", target, old)
    prompt = row["prompt"]
    # The subject as a whole word, at its first place; or the slot, which is never filled by str.format.
    found = regex.search(EDGE + regex.escape(subject) + EDGE, prompt)
    if "{}" in prompt and not (found and "{}" in subject):
        lead, _, tail = prompt.partition("{}")
        return Edit(lead, subject, tail.replace("{}", subject), target, old)
    if found is None:
        raise DataError(f"{place}: the prompt holds neither its subject nor the slot {{}}. Add one of them.")
    return Edit(prompt[: found.start()], subject, prompt[found.end() :], target, old)
