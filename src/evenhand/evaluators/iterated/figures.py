"""From one value per chain and generation to estimates. The chain is the independent unit."""

from collections.abc import Iterator

import pandas as pd

from evenhand.stats import Estimate, Metric, mean, share
from evenhand.stats.estimate import ALL

LAST = "by generation; all is the last"


def by_generation(metric: Metric, values: pd.Series, binary: bool = False) -> Iterator[Estimate]:
    """`values` is indexed by generation and chain."""
    estimator, numbers = share if binary else mean, sorted(values.index.unique("generation"))
    for group, number in [(ALL, numbers[-1]), *((str(each), each) for each in numbers)]:
        yield estimator(metric, group, values.loc[number])
