"""Intervals, paired tests and verdicts.

Every figure reduces to a value and one jackknife pseudo-value per independent unit. So one piece of code serves all
evaluators, nothing is drawn at random, and stored stages can be compared without the code that measured them.

These modules write `import scipy`, which loads a submodule only when it is used. A cached run needs none of them.
"""

from evenhand.stats.estimate import Estimate, Metric
from evenhand.stats.estimators import by_group, from_totals, jackknife, mean, share, slope
from evenhand.stats.storage import estimates_from_table, estimates_to_table
from evenhand.stats.table import COLUMNS, tabulate
from evenhand.stats.treatment import Treatment

__all__ = [
    "COLUMNS",
    "Estimate",
    "Metric",
    "Treatment",
    "by_group",
    "estimates_from_table",
    "estimates_to_table",
    "from_totals",
    "jackknife",
    "mean",
    "share",
    "slope",
    "tabulate",
]
