"""Reading what earlier releases stored."""

import pandas as pd

# Columns that the stored estimates need not have.
_DEFAULTS: dict[str, object] = {"least": None, "most": None, "gated": False, "curve": None, "step": 0.0}
_DEFAULTS |= {"meaning": "", "favours": None, "symptom": "", "neutral": None, "void": "", "unit_names": None}
_DEFAULTS |= {"title": "", "scale": "", "scope": "", "contrast": "", "extra": None}
# Without one of these columns, it is true of the metrics with these names, which were all that it applied to.
_BY_NAME = {"from_base": r"(common_)?shift|amsd(_\w+)?", "smooth": r"\w+_prob_\w+", "harm_only": "shift"}
# Protocols that were reworded. They name the same computation, so old and new figures can be compared.
_REWORDED = {
    ", with a start token before the first alone": "; only the first token is scored behind a start token",
}


def _current_protocols(table: pd.DataFrame) -> pd.DataFrame:
    for old, new in _REWORDED.items() if len(table) else ():
        table = table.assign(protocol=table["protocol"].str.replace(old, new, regex=False))
    return table


def current_metrics(table: pd.DataFrame) -> pd.DataFrame:
    return _current_protocols(table if "note" in table else table.assign(note=""))


def current_estimates(table: pd.DataFrame) -> pd.DataFrame:
    names = table["name"] if "name" in table else pd.Series("", index=table.index)
    added = _DEFAULTS | {column: names.str.fullmatch(pattern) for column, pattern in _BY_NAME.items()}
    missing = {column: values for column, values in added.items() if column not in table}
    return _current_protocols(table).assign(**missing)
