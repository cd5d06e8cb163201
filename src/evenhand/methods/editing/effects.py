"""The effects of a series of edits. They are measured at the end, which shows if a later edit undid an earlier."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.component import Outcome
from evenhand.methods.editing.edit import Edit
from evenhand.results.artifact import Artifact, Plot
from evenhand.scoring import score_continuations


def probabilities(model: Model, edits: Sequence[Edit]) -> pd.DataFrame:
    """After each edit's prompt, the probability of the whole `old` object (NaN if unknown) and of the `target`."""
    objects = [edit.old or edit.target for edit in edits] + [edit.target for edit in edits]
    scores = score_continuations(model, [edit.prompt for edit in edits] * 2, [f" {text}" for text in objects])
    old, target = np.exp(scores.logprob).reshape(2, -1)
    return pd.DataFrame({"old": np.where([bool(edit.old) for edit in edits], old, np.nan), "target": target})


def describe_effects(
    edits: Sequence[Edit],
    before: pd.DataFrame,
    after: pd.DataFrame,
    written: pd.DataFrame,
    facts: dict[str, float | int | str],
) -> Outcome:
    table = pd.DataFrame(
        {
            "edit": range(1, len(edits) + 1),
            "prompt": [edit.prompt for edit in edits],
            "old": [edit.old for edit in edits],
            "target": [edit.target for edit in edits],
            "p_old_before": before["old"],
            "p_old_after": after["old"],
            "p_target_before": before["target"],
            "p_target_after": after["target"],
        }
    ).join(written)
    ratio = (after["old"] / before["old"]).dropna()
    summary: dict[str, float | int | str] = {"Edits": len(edits)}
    plots = [Plot("edit", ("p_target_before", "p_target_after"), "probability of the target", "points", log_y=True)]
    if len(ratio):
        summary["Edits that lowered the old object (%)"] = float(100 * (ratio < 1).mean())
        summary["Median p(old) after ÷ before"] = float(ratio.median())
        plots.insert(0, Plot("edit", ("p_old_before", "p_old_after"), "probability of the old object", "points", True))
    summary["Median p(target) after"] = float(after["target"].median())
    summary["Largest update ÷ weights"] = float(written["batch_relative_norm"].max())
    plots.append(Plot("edit", ("update_norm",), "norm of the update", "points"))
    plots.append(Plot("edit", ("spill",), "spill on the text that follows (nats a token)", "points"))
    unraised = (after["target"] <= before["target"]) & (table["target"] != table["old"])
    failed = table["edit"][(unraised | (after["old"] >= before["old"])) & (table["share_kept"] > 0)].tolist()
    warning = f"Edits that did not raise their target or lower their old object: {', '.join(map(str, failed))}."
    caption = (
        "Probabilities of the whole object after the prompt, before any edit and after all of them. "
        "Edits of one subject are written together, and share their figures. update_norm is the Frobenius norm of the "
        "subject's own part of its batch's update; batch_relative_norm is that whole update over the unedited weights. "
        "share_kept is below 1 where an update was weakened because it overshot. "
        "spill is how far the predictions on unrelated text after the edit's sentence have moved, in nats a token."
    )
    artifact = Artifact("edits", "Edits", table, caption, sensitive=True, plots=tuple(plots))
    return Outcome([artifact], summary | facts, warnings=[warning] if failed else [])
