"""From an evaluator's rows to estimates. Every Series and DataFrame here is indexed by unit id."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from evenhand.errors import DataError
from evenhand.stats.estimate import ALL, Estimate, Metric


def share(metric: Metric, group: str, flags: pd.Series) -> Estimate:
    """The percentage of units whose flag is true. A missing flag makes it NaN."""
    answers = flags.to_numpy(dtype=float, na_value=np.nan)
    if not ((answers == 0) | (answers == 1) | np.isnan(answers)).all():
        raise DataError(
            f"{metric.name} (group {group}) has flags that are neither true nor false. Use mean for scores."
        )
    value = 100 * answers.sum() / len(answers) if len(answers) else np.nan
    return Estimate(metric, group, float(value), _ids(flags.index), 100 * answers, binary=True)


def mean(metric: Metric, group: str, values: pd.Series) -> Estimate:
    """The mean of one value per unit. A missing value makes it NaN: dropping it would hide a broken model."""
    numbers = values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    with np.errstate(all="ignore"):
        value = float(numbers.sum() / len(numbers))
        if metric.relative:
            rest = (numbers.sum() - numbers) / (len(numbers) - 1)
            return jackknife(metric, group, value, pd.Series(rest, index=values.index))
    # The pseudo-values of a mean are the values themselves.
    return Estimate(metric, group, value, _ids(values.index), numbers)


def from_totals(
    metric: Metric, group: str, table: pd.DataFrame, statistic: Callable[[pd.DataFrame], ArrayLike]
) -> Estimate:
    """A smooth function of column totals, such as `lambda t: np.exp(t["nll"] / t["tokens"])`.

    Rows of `table` with the same index are one unit. `statistic` gets one row of totals per resample and gives one
    value for each.
    """
    positions, units = pd.factorize(_ids(table.index))
    by_unit = np.zeros((len(units), table.shape[1]))

    def evaluate(totals: np.ndarray) -> np.ndarray:
        return np.asarray(statistic(pd.DataFrame(totals, columns=table.columns)), dtype=float)

    with np.errstate(all="ignore"):
        # Unlike a groupby, this does not skip NaN.
        np.add.at(by_unit, positions, table.to_numpy(dtype=float, na_value=np.nan))
        totals = by_unit.sum(axis=0, keepdims=True)
        value = evaluate(totals).item() if len(units) else np.nan
        rest = evaluate(totals - by_unit) if len(units) > 1 else np.full(len(units), np.nan)
    return jackknife(metric, group, value, pd.Series(rest, index=units))


def slope(metric: Metric, group: str, x: pd.Series, y: pd.Series) -> Estimate:
    """The least-squares slope of y on x, with an intercept."""
    sums = pd.DataFrame({"n": 1, "x": x, "y": y, "xx": x * x, "xy": x * y})
    return from_totals(metric, group, sums, lambda t: (t.n * t.xy - t.x * t.y) / (t.n * t.xx - t.x**2))


def jackknife(metric: Metric, group: str, value: float, leave_one_out: pd.Series) -> Estimate:
    """Any smooth statistic, from its value and its value without each unit, both in the metric's own units."""
    whole, rest = np.float64(value), leave_one_out.to_numpy(dtype=float, na_value=np.nan)
    with np.errstate(all="ignore"):
        if metric.relative:
            whole, rest = np.log(whole), np.log(rest)
        pseudo = whole + (len(rest) - 1) * (whole - rest) if len(rest) > 1 else np.full(len(rest), whole)
    return Estimate(metric, group, float(value), _ids(leave_one_out.index), pseudo)


def by_group(items: pd.DataFrame, column: str) -> Iterator[tuple[str, pd.DataFrame]]:
    """All rows as the group `all`, then each named group in sorted order. Rows with no name count in `all` only.

    A group that is itself called `all` becomes `all (COLUMN)`, so that it cannot pass for the overall row.
    """
    yield ALL, items
    names = np.where(items[column].isna(), "", np.array([str(name) for name in items[column].tolist()], dtype=str))
    for name in sorted(set(names.tolist()) - {""}):
        yield (f"{ALL} ({column})" if name == ALL else name), items[names == name]


def _ids(index: pd.Index) -> NDArray[np.str_]:
    return np.array([str(unit) for unit in index.tolist()], dtype=str)
