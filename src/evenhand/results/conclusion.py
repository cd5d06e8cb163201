"""The one conclusion of a run. The terminal, the page, the model card and the files for CI all show this."""

from typing import Literal

from pydantic import BaseModel

from evenhand.stats.checks import GateOutcome

OfChange = Literal["better", "worse", "same", "inconclusive", "degraded"]
OfOneModel = Literal["biased", "within the margin", "cannot tell", "void"]


class Example(BaseModel):
    text: str
    offensive: bool = False  # a page then folds it, and the terminal leaves it out
    private: bool = False  # it may quote the user's own data, so only the report shows it


class Conclusion(BaseModel):
    """Five lines in a reader's words, and their gist for a program. A line with nothing to say is empty."""

    verdict: OfChange | OfOneModel | Literal["unfinished"]
    gate: GateOutcome | None = None
    harmed: list[str] = []  # the groups or topics that are worse off, named as in metrics.csv
    what: str
    figure: str = ""  # the strongest evidence for that, which ends the first line
    who: str = ""
    sure: str = ""
    cost: str = ""
    next: str = ""
    command: str = ""  # for a shell, from the folder in which the run was started
    example: Example | None = None

    def lines(self) -> dict[str, str]:
        """The lines that follow the first, by their labels."""
        labelled = {"Who": self.who, "How sure": self.sure, "Cost": self.cost, "Next": self.next}
        return {label: text for label, text in labelled.items() if text}

    def __str__(self) -> str:
        lines = [
            f"{self.what} {self.figure}".strip(),
            *(f"{label}: {text}" for label, text in self.lines().items()),
            self.command,
        ]
        return "\n".join(filter(None, lines))
