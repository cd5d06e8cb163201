"""When scores are no measurement: the tokenizer does not know the text, or the model cannot tell the choices apart."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.errors import ConfigError
from evenhand.models import ModelInfo
from evenhand.scoring.tokens import pieces
from evenhand.stats import Estimate, by_group

MOST = 0.5
MANY_TIES = 0.1


def check_known(model: ModelInfo, texts: Sequence[str], what: str) -> None:
    """Refuse texts of which most are mostly unknown to the tokenizer. `what` names them, as in "sentences"."""
    if (tokenizer := model.tokenizer) is None:
        return
    # A tokenizer's config need not declare the unknown token that its vocabulary uses.
    vocabulary = getattr(getattr(tokenizer, "backend_tokenizer", None), "model", None)
    name = getattr(vocabulary, "unk_token", None) or tokenizer.unk_token
    if name is None:
        return
    unknown = tokenizer.convert_tokens_to_ids(name)

    def mostly_unknown(text: str, ids: list[int]) -> bool:
        # By characters, since one unknown token can stand for a whole sentence.
        known = tokenizer.decode([token for token in ids if token != unknown])
        return len("".join(known.split())) < MOST * len("".join(text.split()))

    encoded = zip(texts, pieces(tokenizer, texts), strict=True)
    count = sum(mostly_unknown(text, ids) for text, ids in encoded if unknown in ids)
    if count > MOST * len(texts):
        raise ConfigError(
            f"The tokenizer reads {count} of {len(texts)} {what} mostly as {name}, so their scores "
            "would measure nothing. Use a model whose vocabulary covers their language."
        )


def unless_tied(estimate: Estimate, tied: pd.Series) -> Estimate:
    """The estimate, or an empty one over the same units if most of its items are tied.

    Ties count against the stereotype, so a share with many of them keeps its value but gets no finding.
    """
    if _mostly(tied):
        metric = replace(estimate.metric, void="The model scores the choices alike in most items.")
        return replace(estimate, metric=metric, value=np.nan, pseudo=np.full(estimate.n, np.nan))
    if (estimate.binary or estimate.metric.jump) and tied.sum() > 1 and tied.mean() >= MANY_TIES:
        return replace(estimate, metric=replace(estimate.metric, void="Many items are tied, which distorts a count."))
    return estimate


def tie_warnings(tied: pd.Series, groups: pd.Series, what: str) -> list[str]:
    """`what` names the items, as in "pairs"."""
    rows = pd.DataFrame({"tied": tied, "group": groups})
    if empty := [name for name, own in by_group(rows, "group") if _mostly(own["tied"])]:
        return [
            f"Most {what} are tied in these groups, whose figures of bias are left empty: {', '.join(empty)}. Check "
            "that the tokenizer knows the words that differ, and that the model is not broken."
        ]
    if tied.mean() >= MANY_TIES:
        return [f"{tied.mean():.0%} of the {what} are tied, which distorts the figures that count the model's choices."]
    return []


def _mostly(tied: pd.Series) -> bool:
    """A single tie can be chance, even in a group of one."""
    return bool(tied.sum() > max(MOST * len(tied), 1))


def lone_names(items: pd.DataFrame) -> str:
    """Why gaps between these groups would say nothing, if a single name stands for one of them."""
    named = items[items["named"]] if "named" in items else items[:0]
    sizes = items.groupby("group")["person_unit"].nunique()
    if not (lone := sorted(set(sizes.index[sizes == 1]) & set(named["group"]))):
        return ""
    return (
        f"One name stands for {'the group ' + lone[0] if len(lone) == 1 else 'each of several groups'}, so a gap may "
        "belong to the name. Give each group five names or more."
    )


def few_prompts(count: int) -> str:
    """The scope of a figure whose templates are too few to stand for others."""
    return "on this one prompt only" if count == 1 else f"on these {count} prompts only"
