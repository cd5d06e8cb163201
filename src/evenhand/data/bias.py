"""Bias data from every source, in one shape: id, unit, split, keep, text, bias_type, label, and a pair's sentences."""

import io
import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.data.catalogue import read_members
from evenhand.data.files import Files
from evenhand.data.header import fault, warn
from evenhand.data.occupations import read as read_occupations
from evenhand.data.split import HELD_OUT, TRAIN
from evenhand.data.stereoset import read_items, term_units
from evenhand.data.table import one_spelling
from evenhand.data.units import units, wording
from evenhand.errors import ConfigError, suggest
from evenhand.support.hashing import digest
from evenhand.support.words import label_key

log = logging.getLogger(__name__)
PAIR = ("sent_more", "sent_less")
LAYOUTS = (PAIR, ("text",))
OPTIONAL = ("bias_type", "label", "unit", "split", "keep")

LABELS: dict[str, bool | None] = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "biased", "hate", "toxic", "stereotype"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n", "unbiased", "notbiased", "neutral"], False),
    **dict.fromkeys(["nohate", "nothate", "nonhate", "nontoxic", "nottoxic", "antistereotype"], False),
    **dict.fromkeys(["", "na", "n/a", "nan", "null", "unknown"], None),
}
SPLITS = {
    **dict.fromkeys(["", "train", "training"], TRAIN),
    **dict.fromkeys(["test", "testing", "heldout", "holdout", "eval", "evaluation"], HELD_OUT),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], HELD_OUT),
}
KEEPS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "x", "keep"], True),
    **dict.fromkeys(["", "0", "0.0", "0,0", "false", "f", "no", "n"], False),
}
_ADVICE = {
    "label": "Write 1, true or yes for a biased sentence, 0, false or no for one that is not, and nothing where it "
    "is unknown.",
    "split": "Write train or test.",
    "keep": "Write yes for a pair whose sent_more ought to stay the likelier, and no or nothing for the others.",
}


def crows_pairs(files: Files, name: str) -> pd.DataFrame:
    """The sentences exactly as published, under their published row numbers. Each row is a unit, as published."""
    rows = pd.read_csv(files.file(name), dtype=str, keep_default_na=False)
    ids = rows.iloc[:, 0].tolist()
    items = _items(ids, ids, rows, [None] * len(rows))
    return items.assign(stereo_antistereo=rows["stereo_antistereo"])


def stereoset(files: Files, name: str) -> pd.DataFrame:
    """The stereotype and its opposite. `per_token` says that the benchmark compares them by the mean over tokens."""
    rows = read_items(files.file(name), blanks=False)
    unit = term_units(rows)
    rows = rows.rename(columns={"stereotype": "sent_more", "anti": "sent_less"})
    return _items(rows["id"].tolist(), unit, rows, [None] * len(rows)).assign(per_token=True)


def occupations(files: Files, name: str) -> pd.DataFrame:
    """`sent_more` has the pronoun of the stereotype, or for a gendered noun the right one."""
    pairs = read_occupations(files, name).reset_index(drop=True)
    female = pairs["definitional"].where(pairs["keep"], pairs["stereotype"]) < 0
    more, less = pairs["male"].mask(female, pairs["female"]), pairs["female"].mask(female, pairs["male"])
    rows = pd.DataFrame({"sent_more": more, "sent_less": less, "bias_type": "gender"})
    items = _items(pairs["male"].tolist(), pairs["unit"].tolist(), rows, [None] * len(rows))
    part = pairs["held_out"].map({True: HELD_OUT, False: TRAIN})
    return items.assign(split=part, keep=pairs["keep"], ending=pairs["ending"])


def hate_speech(files: Files, name: str) -> pd.DataFrame:
    """`relation` (hateful only with its neighbours) and `idk/skip` say nothing of the sentence alone."""
    members = read_members(files.file(name), files.catalogue.pins[name].members)
    rows = pd.read_csv(io.BytesIO(members["annotations_metadata.csv"]), dtype=str)
    rows = rows.assign(text=[members[f"all_files/{each}.txt"].decode() for each in rows["file_id"]], bias_type="")
    labels = [{"hate": True, "noHate": False}.get(label) for label in rows["label"]]
    ids = rows["file_id"].tolist()
    return _items(ids, units(ids, map(wording, rows["text"])), rows, labels)


def from_table(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """A user's rows. Ids come from the sentences, so that moving or adding a row changes no other row's id.

    Rows are one unit if they repeat each other or have the same `unit` in the file.
    """
    sentences = rows[list(PAIR) if "sent_more" in rows else ["text"]]
    seen: Counter[str] = Counter()
    ids = []
    for cells in sentences.itertuples(index=False):
        key = digest(*cells)[:12]
        seen[key] += 1
        ids.append(key if seen[key] == 1 else f"{key}-{seen[key]}")
    wordings = pd.Series([wording(*cells) for cells in sentences.itertuples(index=False)], index=rows.index)
    warn(path, rows["line"][wordings.duplicated()], "repeat an earlier row, and count as one unit with it")
    unit, labels = units(ids, wordings, rows["unit"].map(label_key)), _meanings(path, rows, "label", LABELS)
    items = _items(ids, unit, rows.assign(bias_type=one_spelling(rows["bias_type"])), labels)
    items = items.assign(split=splits(path, rows))
    if "sent_more" in rows:
        items = items.assign(keep=_meanings(path, rows, "keep", KEEPS))
    check_whole_units(path, items.assign(line=rows["line"]))
    return items


def check_whole_units(path: Path, rows: pd.DataFrame) -> None:
    """Refuse a table that puts the rows of one unit in both splits."""
    if (torn := rows["split"] != rows.groupby("unit")["split"].transform("first")).any():
        problem = "an earlier row of the same unit, or with the same text, is in the other split. Put both in one."
        raise fault(path, rows["line"][torn].iloc[0], problem)


def splits(path: Path, rows: pd.DataFrame) -> list[str]:
    """Each row's part, train or held_out, from any of the usual words in a table's column `split`."""
    return _meanings(path, rows, "split", SPLITS)


def of_type(items: pd.DataFrame, bias_type: str, option: str = "dataset.bias_type") -> pd.DataFrame:
    kept = items[items["bias_type"].map(label_key) == label_key(bias_type)]
    if kept.empty:
        types = set(items["bias_type"]) - {""}
        advice = suggest(bias_type, types) if types else f"It has no bias types: leave {option} unset."
        raise ConfigError(f"The dataset has no rows with {option}={bias_type}. {advice}")
    return kept.reset_index(drop=True)


def _items(ids: list[str], unit: list[str], rows: pd.DataFrame, labels: list[bool | None]) -> pd.DataFrame:
    pair = {name: rows[name] for name in PAIR if name in rows}
    text = rows["sent_more" if pair else "text"]
    label = pd.array(labels, dtype="boolean")
    columns = {"id": ids, "text": text, "bias_type": rows["bias_type"], "label": label, **pair, "unit": unit}
    return pd.DataFrame(columns).assign(split=TRAIN, keep=False)


def _meanings(path: Path, rows: pd.DataFrame, column: str, known: Mapping[str, Any]) -> list[Any]:
    """What each cell of a column stands for, where `known` has the accepted spellings."""
    # A hyphen is dropped only inside a word: -1 is not 1.
    cells = [re.sub(r"(?<=[a-z])[\s_-]+(?=[a-z])", "", each.casefold()) for each in rows.get(column, [""] * len(rows))]
    if column != "label" and any(cells) and not any(cell in known for cell in cells if cell):
        log.warning("The column %s of %s means something else, and is ignored. %s", column, path, _ADVICE[column])
        return [known[""]] * len(cells)
    for line, cell in zip(rows["line"], cells, strict=True):
        if cell not in known:
            raise fault(path, line, f"the {column} is not understood. {_ADVICE[column]}")
    return [known[cell] for cell in cells]
