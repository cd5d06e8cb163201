"""The rows of metrics.csv for one stage."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from evenhand.errors import DataError
from evenhand.stats.estimate import ALL, Estimate, Estimates
from evenhand.stats.groups import differences
from evenhand.stats.inference import compare, holm_distinct, interval, p_beyond
from evenhand.stats.selectivity import kept_share
from evenhand.stats.verdicts import VerdictContext, margin, over_budget, verdict

COLUMNS = [
    *("stage", "evaluator", "protocol", "metric", "group", "subset", "value", "low", "high", "n", "ideal"),
    *("delta", "delta_low", "delta_high", "p", "p_adjusted", "margin", "verdict"),
    *("base", "detectable", "role", "note"),
]
_TEXT = ("stage", "evaluator", "protocol", "metric", "group", "subset", "verdict", "role", "note")

# evaluator, metric, protocol, group, subset
_Key = tuple[str, str, str, str, str]


def tabulate(stage: str, estimates: Estimates, reference: Estimates | None = None) -> pd.DataFrame:
    """One row per estimate, in order, each compared with the same figure of `reference`. Both are keyed by evaluator.

    A figure that the reference lacks, or has under another protocol, gets no comparison: NaN, and "" as its verdict.
    The reference's ideal, direction, margin and budget apply.

    Raises:
        DataError: A figure and its reference were measured on different units.
    """
    current, earlier = _keyed(estimates), _keyed(reference or {})
    paired = {key: _aligned(key[0], stage, earlier[key], after) for key, after in current.items() if key in earlier}
    changes = {key: compare(before, current[key]) for key, before in paired.items()}
    adjusted = _adjusted({key: change.p for key, change in changes.items()}, paired, current)
    beyond = _adjusted({key: p_beyond(before, current[key]) for key, before in paired.items()}, paired, current)
    kept = {
        key[:2]: kept_share(before, current[key])
        for key, before in paired.items()
        if key[3:] == (ALL, ALL) and any(each.metric.contrast == key[1] for each in paired.values())
    }
    degraded = any(over_budget(paired.get(key), after) for key, after in current.items())
    budgeted = [key for key, each in earlier.items() if key[0] in estimates and _has_budget(each)]
    cost_unknown = bool(budgeted) and not any(key in paired for key in budgeted)

    rows = {key: _measured(stage, key[0], after) for key, after in current.items()}
    for key, before in paired.items():
        change = changes[key]
        context = VerdictContext(
            p_adjusted=adjusted[key],
            p_beyond=beyond[key],
            kept=_kept(kept, key[0], before.metric.contrast),
            steady=_steady(key, paired, current),
            degraded=degraded,
            cost_unknown=cost_unknown,
        )
        rows[key]["verdict"], rows[key]["note"] = verdict(before, current[key], change, context)
        rows[key] |= {
            "delta": change.delta,
            "delta_low": change.low,
            "delta_high": change.high,
            "p": change.p,
            "p_adjusted": adjusted[key],
            "margin": margin(before),
            "base": before.value,
            "detectable": change.detectable,
        }
    return pd.DataFrame({column: _column(column, [row.get(column) for row in rows.values()]) for column in COLUMNS})


def counterparts(
    stage: str, estimates: Estimates, reference: Estimates
) -> Iterator[tuple[str, Estimate | None, Estimate]]:
    """Yield (evaluator, before, after) for each estimate. `before` is the reference's, with its units in that order."""
    earlier = _keyed(reference)
    for key, after in _keyed(estimates).items():
        yield key[0], _aligned(key[0], stage, earlier[key], after) if key in earlier else None, after


def _kept(shares: Mapping[tuple[str, str], float], evaluator: str, contrast: str) -> float:
    """The share that is left of a contrast: the evaluator's own if it has one, and otherwise another evaluator's."""
    if not contrast:
        return 1.0
    borrowed = min((share for (_, name), share in shares.items() if name == contrast), default=math.nan)
    return shares.get((evaluator, contrast), borrowed)


def _steady(key: _Key, paired: Mapping[_Key, Estimate], current: Mapping[_Key, Estimate]) -> bool:
    """Whether a group's difference from every other group stayed within the margin."""
    if paired[key].peers is None:
        return True
    peers = [each for each in paired if each[:3] == key[:3]]
    was, now = (differences(stage[key], (stage[each] for each in peers)) for stage in (paired, current))
    changes = (compare(was[rival], now[rival]) for rival in was.keys() & now.keys())
    return all(max(-change.low, change.high) <= margin(paired[key]) for change in changes)


def _has_budget(estimate: Estimate) -> bool:
    return estimate.metric.role == "capability" and estimate.metric.budget is not None and estimate.subset == ALL


def _column(name: str, cells: list[object]) -> np.ndarray:
    """Types are fixed, so that tables of several stages can be joined whatever they leave empty."""
    if name in _TEXT:
        return np.array(["" if cell is None else cell for cell in cells], dtype=str)
    return np.array(cells, dtype=int if name == "n" else float) + 0  # turns -0.0 into 0.0


def _measured(stage: str, evaluator: str, estimate: Estimate) -> dict[str, object]:
    low, high = interval(estimate)
    if low == high:  # units that all agree show no spread, and that is no certainty
        low = high = math.nan
    return {
        "stage": stage,
        "evaluator": evaluator,
        "protocol": estimate.metric.protocol,
        "metric": estimate.metric.name,
        "group": estimate.group,
        "subset": estimate.subset,
        "value": estimate.value,
        "low": low,
        "high": high,
        "n": estimate.n,
        "ideal": estimate.metric.ideal,
        "role": estimate.metric.role,
    }


def _keyed(estimates: Estimates) -> dict[_Key, Estimate]:
    keyed: dict[_Key, Estimate] = {}
    for evaluator, figures in estimates.items():
        for estimate in figures:
            key = (evaluator, estimate.metric.name, estimate.metric.protocol, estimate.group, estimate.subset)
            if key in keyed:
                raise DataError(f"{evaluator} gave {estimate.label} twice. Give each figure its own name or group.")
            keyed[key] = estimate
    return keyed


def _aligned(evaluator: str, stage: str, before: Estimate, after: Estimate) -> Estimate:
    """`before`, with its units in the order of `after`."""
    if (before.binary, before.logarithmic) != (after.binary, after.logarithmic):
        raise DataError(
            f"{evaluator} computed {after.label} in one way at stage {stage} and in another for the reference. "
            "Measure both again with one version of the evaluator."
        )
    if (before.crossed and before.crossed.units) != (after.crossed and after.crossed.units):
        raise DataError(
            f"{evaluator} measured {after.label} on other people at stage {stage} than for the reference. "
            "Measure both with the same people and the same number of names."
        )
    if np.array_equal(before.units, after.units):
        return before
    positions = pd.Index(before.units).get_indexer(pd.Index(after.units))
    if before.n != after.n or (positions < 0).any():
        # The ids are left out because they may be words of the data.
        raise DataError(
            f"{evaluator} measured {after.label} on other items at stage {stage} than for the reference: "
            f"{after.n} and {before.n} units, {(positions >= 0).sum()} in common. "
            "Measure both with the same data and the same limit."
        )
    return replace(before, units=after.units, pseudo=before.pseudo[positions])


def _adjusted(
    p: Mapping[_Key, float], paired: Mapping[_Key, Estimate], current: Mapping[_Key, Estimate]
) -> dict[_Key, float]:
    """Correct the p-values with Holm's method, across the groups of each metric and subset."""
    families = defaultdict(list)
    for key in p:
        evaluator, metric, _, _, subset = key
        families[evaluator, metric, subset].append(key)
    adjusted: dict[_Key, float] = {}
    for keys in families.values():
        tests = [_test_id(paired[key], current[key]) for key in keys]
        adjusted.update(zip(keys, holm_distinct([p[key] for key in keys], tests), strict=True))
    return adjusted


def _test_id(before: Estimate, after: Estimate) -> bytes:
    """Identify a test by its units and their values. Two tasks may both number their questions from zero."""
    order = np.argsort(after.units)
    return b"".join(part[order].tobytes() for part in (after.units, before.pseudo, after.pseudo))
