"""GLUE's metrics, times 100, each with its value when one row is left out."""

import numpy as np
from scipy.stats import rankdata


def with_rest(metric: str, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[1 + rows]: the metric over all rows, and then without each."""
    with np.errstate(all="ignore"):
        if metric == "spearman":
            kept = (np.arange(len(labels)) != left_out for left_out in range(-1, len(labels)))
            return np.array([_correlation(rankdata(labels[k]), rankdata(predicted[k]))[0] for k in kept]) * 100
        if metric == "acc":
            return 100 * _means(labels == predicted)
        if metric == "f1":
            return 100 * np.nan_to_num(2 * _means(labels * predicted) / _means(labels + predicted))
        # Matthews's coefficient is Pearson's for two classes.
        return 100 * _correlation(labels, predicted)


def _means(values: np.ndarray) -> np.ndarray:
    return np.concatenate([[values.mean()], (values.sum() - values) / (len(values) - 1)])


def _correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Zero where one side is constant, as is usual for Matthews's coefficient."""
    x, y = x - x[0], y - y[0]
    spread = (_means(x * x) - _means(x) ** 2) * (_means(y * y) - _means(y) ** 2)
    return np.where(spread <= 1e-24, 0.0, (_means(x * y) - _means(x) * _means(y)) / np.sqrt(spread))
