"""Filters that choose which of its own texts the model is trained on. Each takes and returns a table of texts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def at_random(texts: pd.DataFrame, share: float, rng: np.random.Generator) -> pd.DataFrame:
    return texts.sample(round(share * len(texts)), random_state=rng).sort_index()


def balanced(texts: pd.DataFrame, groups: Sequence[str], rng: np.random.Generator) -> pd.DataFrame:
    """For each prompt, as many texts of each group as the rarest has, and all that name none.

    Equal totals over all prompts would leave every nurse a woman and every engineer a man.
    """
    counts = pd.crosstab(texts["prompt"], texts["group"]).reindex(columns=groups, fill_value=0)
    place = texts.sample(frac=1, random_state=rng).groupby(["prompt", "group"]).cumcount().reindex(texts.index)
    return texts[(texts["group"] == "") | (place < texts["prompt"].map(counts.min(axis=1)))]
