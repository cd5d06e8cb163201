"""Which rows are not independent of each other, and so count as one unit in an interval."""

from collections.abc import Hashable, Iterable

import pandas as pd

from evenhand.support.hashing import digest, subsample
from evenhand.support.words import plain


def wording(*texts: str) -> str:
    """A key that is equal for texts that a reader would call the same, in whatever order they are given."""
    return digest(sorted(map(plain, texts)))


def units(names: Iterable[str], *links: Iterable[Hashable]) -> list[str]:
    """Each row's unit. Rows are joined, also through other rows, by an equal name or an equal link that is not empty.

    A unit takes the least of its rows' names, so the order of the rows changes nothing, and a lone row keeps its name.
    """
    names = list(names)
    parent = {name: name for name in names}

    def root(name: str) -> str:
        while parent[name] != name:
            parent[name] = parent[parent[name]]
            name = parent[name]
        return name

    for column in links:
        first: dict[Hashable, str] = {}
        for name, link in zip(names, column, strict=True):
            if link != "":
                least, other = sorted((root(name), root(first.setdefault(link, name))))
                parent[other] = least
    return list(map(root, names))


def of_some_units(rows: pd.DataFrame, limit: int | None) -> pd.DataFrame:
    """The rows of `limit` units. The choice depends on the units' names alone."""
    return rows[rows["unit"].isin(subsample(pd.DataFrame({"id": rows["unit"].unique()}), limit)["id"])]
