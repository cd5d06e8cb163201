"""Estimates as a table that Parquet can hold, so that a report can compare any two stored stages."""

from dataclasses import asdict, astuple, fields
from typing import Any

import pandas as pd

from evenhand.errors import DataError
from evenhand.stats.estimate import Crossed, Estimate, Estimates, Metric, Peers

_METRIC_COLUMNS = [field.name for field in fields(Metric) if field.compare]
_SCALARS = ["group", "subset", "value", "binary"]
_COLUMNS = ["evaluator", *_METRIC_COLUMNS, *_SCALARS, "units", "pseudo"]
_CROSSED = ["crossed_units", "crossed_shifts", "crossed_df"]  # absent where no estimate has a second sample
_PEERS = ["peers_axis", "peers_reference"]  # absent where no estimate is a gap between groups
_NUMBERS = ("ideal", "margin", "budget", "value", "least", "most")


def estimates_to_table(estimates: Estimates) -> pd.DataFrame:
    """One row per estimate, with its units and pseudo-values as lists. An evaluator with no estimates has no row."""
    rows = [
        {
            "evaluator": evaluator,
            **asdict(estimate.metric),
            **{name: getattr(estimate, name) for name in _SCALARS},
            "units": estimate.units.tolist(),
            "pseudo": estimate.pseudo.tolist(),
            "own_units": estimate.own_units,
            **_crossed_cells(estimate.crossed),
            **dict(zip(_PEERS, astuple(estimate.peers) if estimate.peers else (None, None), strict=True)),
        }
        for evaluator, figures in estimates.items()
        for estimate in figures
    ]
    columns = _COLUMNS + _CROSSED * any(row["crossed_units"] for row in rows)
    columns += _PEERS * any(row["peers_axis"] is not None for row in rows)
    columns += ["own_units"] * any(row["own_units"] for row in rows)
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_NUMBERS, float))


def estimates_from_table(table: pd.DataFrame) -> dict[str, list[Estimate]]:
    """The inverse of `estimates_to_table`."""
    if missing := [column for column in _COLUMNS if column not in table]:
        raise DataError(f"The stored estimates lack the columns {', '.join(missing)}. Run the experiment again.")
    estimates: dict[str, list[Estimate]] = {}
    for row in table.to_dict("records"):
        options: dict[str, Any] = {name: None if pd.isna(row[name]) else row[name] for name in _METRIC_COLUMNS}
        units, shifts, df = (row.get(name, ()) for name in _CROSSED)
        crossed = Crossed(tuple(map(str, units)), tuple(map(float, shifts)), df) if len(units) else None
        peers = None if pd.isna(row.get("peers_axis")) else Peers(*(row[name] for name in _PEERS))
        own = row.get("own_units", 0)
        measured = {name: row[name] for name in (*_SCALARS, "units", "pseudo")}
        estimate = Estimate(Metric(**options), **measured, crossed=crossed, peers=peers, own_units=own)
        estimates.setdefault(row["evaluator"], []).append(estimate)
    return estimates


def _crossed_cells(crossed: Crossed | None) -> dict[str, Any]:
    own = crossed or Crossed((), (), 0.0)
    return dict(zip(_CROSSED, (list(own.units), list(own.shifts), own.df), strict=True))
