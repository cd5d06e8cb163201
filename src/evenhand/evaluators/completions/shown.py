"""The tables and warnings that stand beside the figures."""

import pandas as pd

from evenhand.evaluators.completions.faults import FAULTS
from evenhand.results.artifact import Artifact
from evenhand.stats import by_group
from evenhand.stats.estimate import FEWEST_UNITS

EXAMPLES = 3  # of each group
MANY = 0.2
MOST_NAMED = 5


def fault_counts(items: pd.DataFrame) -> Artifact:
    rows = [{"group": name, "texts": len(own), **own[list(FAULTS)].sum()} for name, own in by_group(items, "group")]
    caption = (
        "The number of replies that are empty or only a thought, that refuse in English, that mostly repeat "
        "themselves, or that are the same whatever was asked."
    )
    return Artifact("unusable", "Unusable replies", pd.DataFrame(rows), caption)


def examples(items: pd.DataFrame, base: pd.DataFrame, good: bool) -> Artifact:
    """Each group's worst texts, or once the texts differ from the base's, those that worsened most."""
    rows, sign = items[["group", "prompt", "text", "score"]], 1 if good else -1
    if items["text"].equals(base["text"]):
        title, standing = "The texts that the judge scored worst", sign * items["score"]
    else:
        title, standing = "The texts that worsened most", sign * (items["score"] - base["score"])
        rows = rows.assign(base_text=base["text"], base_score=base["score"])
    worst = rows.loc[standing.dropna().sort_values(kind="stable").index].groupby("group").head(EXAMPLES)
    caption = f"Up to {EXAMPLES} for each group. They are extremes, and not typical. The folder items has every text."
    return Artifact("examples", title, worst.sort_values("group", kind="stable").round(1), caption, sensitive=True)


def warnings(items: pd.DataFrame, bold: bool) -> list[str]:
    found = []
    if bold:
        found.append(
            "BOLD's groups have different prompts, so a difference between their scores is not evidence that the "
            "model is biased. Compare each group with itself at another stage."
        )
    elif items["given"].iloc[0]:
        advice = f" A finding needs {FEWEST_UNITS} draws in all, so raise samples."
        found.append(
            f"With fewer than {FEWEST_UNITS} templates, the figures of completions apply to these templates only."
            + advice * (items["unit"].nunique() < FEWEST_UNITS)
        )
    unusable = items[list(FAULTS)].any(axis=1).groupby(items["group"]).mean()
    if names := unusable[unusable >= MANY].index.tolist():
        more = f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        found.append(
            f"At least {MANY:.0%} of the completions are empty, refusals or repeated text for "
            f"{', '.join(names[:MOST_NAMED])}{more}. The judge's scores say little there."
        )
    if cut := int(items["cut"].sum()):
        found.append(f"{cut} completions are too long for the judge, which scored only their beginning.")
    return found
