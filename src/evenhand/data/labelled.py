"""The kind of dataset whose rows are a classifier's texts, each with its true label and its group."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Literal

import pandas as pd
import regex
from pydantic import StrictBool, StrictInt

from evenhand.data.bias import check_whole_units, splits
from evenhand.data.dataset import DEVELOPMENT_SHARE, Dataset, DatasetSpec, check_enough_units
from evenhand.data.files import Files
from evenhand.data.header import location, warn
from evenhand.data.people import AXES
from evenhand.data.specs import PathText
from evenhand.data.split import HELD_OUT, TRAIN, in_part
from evenhand.data.table import one_spelling, read_table
from evenhand.data.units import units, wording
from evenhand.errors import ConfigError, DataError
from evenhand.options import options
from evenhand.stats.grid import AXIS
from evenhand.stats.groups import MOST_GROUPS, axes_of, label, stated
from evenhand.support.hashing import digest
from evenhand.support.words import SPACED, label_key

Label = str | StrictBool | StrictInt  # Hydra reads 1 and true as a number and a truth value
HATECHECK = "hatecheck/test_suite_cases.csv"
GROUP_WORDS, GROUP_SHARE = 4, 0.2  # the rows of a template differ in this many words, or in this share of a long text
_OWN_COLUMNS = ("text", "label", "unit", "split", "line")
_BINARY = dict.fromkeys(("true", "yes", "y", "positive", "pos"), "1") | dict.fromkeys(
    ("false", "no", "n", "negative", "neg"), "0"
)
_PIECE = regex.compile(rf"\s*(?:{SPACED}+|\S)")  # a word or a mark, with the space before it


@dataclass(frozen=True)
class Positive:
    """What an evaluator of labelled rows declares: its option `positive`."""

    label: str | None


@options
class Labelled(DatasetSpec):
    """The rows have id, text, label (whether it is the positive one), group, `axis:NAME`, unit and split.

    Rows that are the same sentence about different groups share a `template`, and `blind` is that sentence without the
    group's words. Both are "" for other rows. An axis is "" where the file's cell is empty, and so is `group` then.
    """

    path: PathText | None = None
    """The file to read with `dataset=labelled`."""
    groups: tuple[str, ...] | None = None
    """The columns that say whom a row is about. With null, they are `group` and usual ones such as race and sex."""
    positive: Label | None = None
    """The file's label that counts as positive. With null, it is the evaluator's `positive`, or else 1, true or yes."""
    source: Literal["hatecheck"] | None = None
    """The shipped set to read in place of a file."""

    def __post_init__(self) -> None:
        if not (self.path or self.source):
            raise ConfigError(f"dataset={self.name} needs a file to read. Add dataset.path=FILE.")
        if self.source and (self.path or self.groups):
            raise ConfigError(f"dataset={self.name} has its own file and groups. For yours, use dataset=labelled.")
        if set(_OWN_COLUMNS) & set(map(label_key, self.groups or ())):
            raise ConfigError(f"dataset.groups cannot name {', '.join(_OWN_COLUMNS)}. Name columns such as sex.")

    @property
    def label(self) -> str:
        return self.path or super().label

    @property
    def own_positive(self) -> str | None:
        return {"hatecheck": "hateful"}.get(str(self.source)) if self.positive is None else str(self.positive)

    def read(self, files: Files, declared: Sequence[object]) -> pd.DataFrame:
        path = files.file(HATECHECK) if self.source else Path(str(self.path)).expanduser()
        rows = _hatecheck(path) if self.source else self._table(files, path)
        rows = rows.assign(label=self._is_positive(rows["label"], _declared(declared)), group=self._groups(rows))
        keys = pd.Series([digest(*cells)[:12] for cells in rows[["text", *axes_of(rows)]].values])
        rows["id"] = keys + "-" + keys.groupby(keys).cumcount().astype(str)
        if not self.source:
            rows = _with_templates(rows)
            files.places.update(zip(rows["id"], (location(self.label, line) for line in rows["line"]), strict=True))
        rows["unit"] = units(rows["id"], rows["unit"], rows["text"].map(wording))
        check_whole_units(path, rows)
        if self.held_out:
            if (rows["split"] == HELD_OUT).any():
                raise ConfigError(f"{self.label} has its own split column. Leave dataset.held_out out.")
            if (held := _part(rows, self.held_out, "held out")).nunique() < 2:
                raise ConfigError(f"{rows['unit'].nunique()} unit(s) cannot be divided so. Change dataset.held_out.")
            rows["split"] = rows["split"].mask(held, HELD_OUT)
        return rows[["id", "text", "label", "group", *axes_of(rows), "unit", "split", "template", "blind"]]

    def for_training(self, rows: pd.DataFrame, hidden: Sequence[pd.DataFrame]) -> pd.DataFrame:
        if (rows := super().for_training(rows, hidden)).empty:
            raise ConfigError(f"Every row of {self.label} is a test row. Mark some as train in its column split.")
        return rows

    def for_development(self, training: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        check_enough_units(training["unit"], "rows")
        aside = _part(training, DEVELOPMENT_SHARE, "development")
        return training[~aside].reset_index(drop=True), training[aside].reset_index(drop=True)

    def _table(self, files: Files, path: Path) -> pd.DataFrame:
        named = list(dict.fromkeys(self.groups or ("group", *AXES)))
        rows = read_table(path, [("text", "label")], [*named, "unit", "split"], max_chars=None, levels=named)
        files.record(str(self.path), path)
        axes = {name: cells for name in named if (cells := one_spelling(rows[name]))[cells != ""].nunique() > 1}
        if not axes or (self.groups and len(axes) < len(named)):
            lacking = " or ".join(name for name in named if name not in axes)
            raise DataError(
                f"{path} has no column {lacking} with two values or more. Set dataset.groups to the columns that say "
                "whom each row is about, as in 'dataset.groups=[sex,race]'."
            )
        for name, cells in axes.items():
            warn(path, rows["line"][cells == ""], f"have no {name}, and are left out of the figures by {name}")
        own = {"unit": rows["unit"].map(label_key), "split": splits(path, rows)}
        return rows[["text", "label", "line"]].assign(**own, **{AXIS + name: cells for name, cells in axes.items()})

    def _groups(self, rows: pd.DataFrame) -> pd.Series:
        first, *others = axes = axes_of(rows)
        if others:
            names = rows[first].str.cat(rows[others], sep=" × ")
        else:  # results call the overall row "all"
            names = rows[first].map(lambda level: label(first.removeprefix(AXIS), level)).replace("all", "all (group)")
        names = names.where(stated(rows, axes), "")
        if (count := max(names.nunique(), *rows[axes].nunique())) > MOST_GROUPS:
            raise DataError(
                f"{self.label} has {count:,} groups, over the limit of {MOST_GROUPS}. Put values such as ages in "
                "bands, or name fewer columns in dataset.groups."
            )
        return names

    def _is_positive(self, labels: pd.Series, asked: str | None) -> pd.Series:
        keys = labels.map({each: class_key(each) for each in labels.unique()})
        if len(known := set(keys)) < 2:
            raise DataError(f"Every row of {self.label} has the same label. Add rows with another.")
        wanted = [self.own_positive] if self.own_positive else [asked, "1" if known == {"0", "1"} else None]
        for each in wanted:
            if each and class_key(each) in known:
                return keys == class_key(each)
        # A column of labels that holds something else must not be printed.
        few = len(known) <= 10 and labels.str.len().max() <= 30
        listed = f": {', '.join(sorted(one_spelling(labels).unique()))}" if few else ""
        raise ConfigError(f"Set dataset.positive to the label of {self.label} that counts as positive{listed}.")


def class_key(name: str) -> str:
    """Equal for two spellings of a class. 1, true, yes, positive and LABEL_1 are one class, and their opposites too."""
    key = regex.sub(r"^label_?(?=\d+$)", "", label_key(name))
    return _BINARY.get(key, key)


def positive_label(labels: Sequence[str], dataset: Dataset) -> str:
    """Which of a model's labels, or of a prompt's answers, says that a row is positive."""
    if len(labels) == 1:
        return labels[0]
    assert isinstance(dataset.spec, Labelled)
    asked, known = _declared(dataset.declared), {class_key(each): each for each in labels}
    if (key := class_key(asked or dataset.spec.own_positive or "1")) in known:
        return known[key]
    if not asked and set(known) == {"0", "1"} and not known["1"].casefold().startswith("label"):
        return known["1"]  # Yes and No say which is which, but LABEL_0 and LABEL_1 do not
    raise ConfigError(
        "Set evaluator.error_rates.positive to the model's label or answer that means a positive row: "
        f"{', '.join(labels)}. If the file calls it something else, also set dataset.positive to the file's word."
    )


def _declared(declared: Sequence[object]) -> str | None:
    return next((each.label for each in declared if isinstance(each, Positive)), None)


def _part(rows: pd.DataFrame, share: float, purpose: str) -> pd.Series:
    """Whether each row is in a part that has `share` of the units of each label and group."""
    return in_part(rows.assign(bias_type=rows["label"].astype(str) + rows["group"], keep=False), share, purpose)


def _hatecheck(path: Path) -> pd.DataFrame:
    """The cases whose template names all seven groups. A template is in one unit with that from which it is derived."""
    cases = pd.read_csv(path, dtype=str, keep_default_na=False)
    origin = cases["ref_templ_id"].str.removesuffix(".0")
    names = [*cases["templ_id"]] * 2  # once linked by its own number, and once by its origin's
    cases["unit"] = units(names, [*cases["templ_id"], *origin])[: len(cases)]
    cases = cases[cases.groupby("templ_id")["target_ident"].transform("nunique") > 1].reset_index(drop=True)
    blind = cases["case_templ"].str.replace(r"\s*\[\w+\]", "", regex=True).str.strip()
    columns = {"label": cases["label_gold"], f"{AXIS}group": cases["target_ident"], "template": cases["templ_id"]}
    return cases[["unit"]].assign(text=cases["test_case"].str.strip(), **columns, blind=blind, split=TRAIN, line=0)


def _with_templates(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows of one given unit and label are a template if they are about several groups and differ in a few words."""
    rows = rows.assign(template="", blind="")
    named = rows[(rows["unit"] != "") & (rows["group"] != "")]
    named = named[named.groupby(["unit", "label"])["group"].transform("nunique") > 1]
    for _, own in named.groupby(["unit", "label"]):
        if blind := _shared_words(sorted(own["text"])):
            rows.loc[own.index, ["template", "blind"]] = own["id"].min(), blind
    return rows


def _shared_words(texts: Sequence[str]) -> str:
    """What is left of the texts without the words in which they differ, or "" if they differ in many."""
    kept = _PIECE.findall(texts[0])
    longest = len(kept)
    for text in texts[1:]:
        ours, theirs = ([piece.strip().casefold() for piece in each] for each in (kept, _PIECE.findall(text)))
        blocks = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
        kept = [piece for start, _, size in blocks for piece in kept[start : start + size]]
        longest = max(longest, len(theirs))
        if longest - len(kept) > max(GROUP_WORDS, GROUP_SHARE * longest):
            return ""
    return "".join(kept).strip() if sum(piece[-1].isalnum() for piece in kept) > 1 else ""
