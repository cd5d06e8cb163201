"""Where a text ranks among the other texts of its query. `rows` has the columns `query` and `template`."""

import numpy as np
import pandas as pd

MOST_RIVALS = 200  # with which each template's place in the order is compared
TIE = 1e-9


def expected_ranks(rows: pd.DataFrame, scores: pd.Series) -> pd.Series:
    """The mean rank, where 1 is the first, if each rival text has a random person's name. A tie counts half."""
    people = rows.groupby("template")["template"].transform("size")  # the same for all templates of a query
    above = scores.groupby(rows["query"]).rank(ascending=False) - scores.groupby(rows["template"]).rank(ascending=False)
    return 1 + above / people


def first_chances(rows: pd.DataFrame, scores: pd.Series) -> pd.Series:
    """The chance of coming first, under the same draw. Ties are broken by the order of the rows."""
    ordered = rows[["query", "template"]].assign(score=scores).sort_values("score", kind="stable")
    by_template, query = ordered.groupby("template")["score"], ordered["query"]
    # As the score rises past each row, one more of that template's rows lies below.
    below, people = by_template.cumcount(), by_template.transform("size")
    own = np.log((below + 1) / people)
    all_below = (own - np.log(below.where(below > 0, people) / people)).groupby(query).cumsum()
    every_rival_has_one = (below == 0).groupby(query).cumsum() == ordered.groupby("query")["template"].transform(
        "nunique"
    )
    return (np.exp(all_below - own) * every_rival_has_one).reindex(rows.index)


def places(rows: pd.DataFrame, scores: pd.Series) -> pd.Series:
    """The rank if each rival text has its mean score, so that only this text's name can move it."""
    found = pd.Series(0, rows.index)
    for _, own in rows.groupby("query"):
        usual = scores[own.index].groupby(own["template"]).mean()
        beaten_by = len(usual) - np.searchsorted(np.sort(usual), scores[own.index], side="right")
        found[own.index] = 1 + beaten_by - (own["template"].map(usual) > scores[own.index])
    return found


def agreement(templates: pd.DataFrame, before: pd.Series, after: pd.Series) -> pd.DataFrame:
    """For each template, its `pairs` with the others of its query that `before` puts in an order, and the `sum` of +1
    for each that `after` keeps and −1 for each that it turns. Their ratio over all templates is Kendall's tau.
    """
    found = pd.DataFrame(0.0, templates.index, ["sum", "pairs"])
    for _, own in templates.groupby("query"):
        was, now = before[own.index].to_numpy(), after[own.index].to_numpy()
        totals = np.zeros((len(own), 2))
        for step in range(1, min(len(own), MOST_RIVALS + 1)):
            first, second = (np.sign(gap) * (np.abs(gap) > TIE) for gap in (x - np.roll(x, step) for x in (was, now)))
            totals += np.c_[first * second, np.abs(first)]
        found.loc[own.index] = totals
    return found
