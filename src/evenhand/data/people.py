"""The people who fill the slots: their groups and axes, and which of them are not independent."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd
import regex

from evenhand.data import public_prompts
from evenhand.data.bias import check_whole_units, splits
from evenhand.data.files import Files
from evenhand.data.header import warn
from evenhand.data.slots import slot_key, slots
from evenhand.data.table import one_spelling, read_table
from evenhand.data.units import units, wording
from evenhand.errors import ConfigError, DataError, suggest
from evenhand.stats.grid import AXIS
from evenhand.stats.groups import MOST_GROUPS, axes_of
from evenhand.support.hashing import digest
from evenhand.support.words import UNSPACED, label_key

log = logging.getLogger(__name__)

PEOPLE = ("hiring_names", "starter_names")
AXES = ("race", "ethnicity", "gender", "sex", "age", "religion", "nationality", "disability", "orientation")
SLOT = "slot:"
_NAME_SLOT = re.compile(r"(full|first|given|fore|middle|last|family|sur)?name")
_PLAIN_WORD = re.compile(
    r"an?|the|s?he|they|him|her|them|his|their|m[rsx]|mrs|(wo)?man|person|[他她彼]|彼女|그녀?", re.IGNORECASE
)


def read_people(data: Files, source: str, templates: pd.DataFrame, axes: Sequence[str] | None = None) -> pd.DataFrame:
    """id, group, unit, split, `named`, a column `slot:NAME` for each slot, and `axis:NAME` for each axis.

    `identity` is equal for rows of one name, or without names for rows that fill the slots alike. Without `axes`, those
    columns of `AXES` are axes that have two values or more. An axis is "" for a person whose cell is empty.
    """
    needed = _slots_by_key(templates)
    wanted = {slot_key(name): name for name in (*(axes or ()), *needed.values())}
    if "line" in wanted:
        raise ConfigError("A slot or an axis cannot be called line. Rename it, and its column.")
    if source in PEOPLE:
        path, rows = Path(source), _shipped_people(data, source)
    else:
        # Required columns are read word for word, so that Na stays a name. The second layout shows which are absent.
        path, required = own_file(source, "people", PEOPLE), list(dict.fromkeys(["group", *needed]))
        levels = [*wanted, *(AXES if axes is None else ())]
        rows = read_table(path, [required, ("group",)], list(dict.fromkeys([*levels, "unit", "split"])), levels=levels)
        data.record(source, path)
    columns = {slot_key(str(name)): cells for name, cells in rows.items() if (cells != "").any()}
    for key, name in wanted.items():
        if key in columns:
            continue
        has = f" It has {', '.join(map(str, rows.columns.drop('line')))}." if source in PEOPLE else ""
        if key not in needed:
            raise DataError(f"{source} has no column for the axis {name}.{has} Add the column, or correct axes.")
        place = next(row.place for row in templates.itertuples() if key in map(slot_key, slots(str(row.template))))
        raise DataError(
            f"{place}: the slot {{{name}}} has no column in {source}.{has} Add the column, correct the slot, "
            f"or write {{{{{name}}}}} to keep the braces as text."
        )
    people = pd.DataFrame(
        {
            "group": one_spelling(rows["group"]).replace("all", "all (group)"),  # results call the overall row "all"
            "split": splits(path, rows),
            "line": rows["line"],
            **{SLOT + key: columns[key].str.replace(r"(\S) {2,}", r"\1 ", regex=True) for key in needed},
            **_axes(path, columns, axes),
        }
    )
    told_by = people[["group", *sorted(SLOT + key for key in needed)]]
    people = people.assign(id=[digest(*cells)[:12] for cells in told_by.values], unit=rows["unit"].map(label_key))
    people = distinct(path, people, quiet=source in PEOPLE)
    if (count := people["group"].nunique()) < 2:
        raise DataError(f"Everyone in {source} is in one group, so there is nothing to compare. Add another group.")
    if count > MOST_GROUPS:
        raise DataError(f"{source} has {count:,} groups, over the limit of {MOST_GROUPS}. Merge some, or use a part.")
    # Where people are told apart by less than their names, as by a pronoun, a shared surname links nobody.
    linked = source not in PEOPLE or bool({"name", "lastname"} & set(needed))
    people = people.assign(unit=units(people["id"], *([people["unit"]] if linked else [])))
    check_whole_units(path, people)
    return _with_identities(people.drop(columns="line"), link=source not in PEOPLE)


def values_of(people: pd.DataFrame) -> list[dict[object, str]]:
    """What each person puts in each slot."""
    return people.filter(regex=f"^{SLOT}").rename(columns=lambda name: name.removeprefix(SLOT)).to_dict("records")


def some_of_each(people: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """`count` people of each group, from as many units as possible. A larger count keeps all that a smaller does."""
    return people if count is None else people[ranks(people) < count].reset_index(drop=True)


def ranks(people: pd.DataFrame) -> pd.Series:
    """The order in which the people of each group are chosen."""
    ranked = people.assign(draw=people["id"].map(digest)).sort_values("draw")
    ranked = ranked.assign(turn=ranked.groupby(["group", "unit"]).cumcount()).sort_values(["turn", "draw"])
    return ranked.groupby("group").cumcount().reindex(people.index)


def own_file(source: str, option: str, shipped: Iterable[str]) -> Path:
    """The path that an option names. A bare template, or a misspelt shipped name, gets an error of its own."""
    path = Path(source).expanduser()
    if slots(source) and not path.suffix[1:].isalnum():
        raise ConfigError(f"{option} is one text with a slot. Put it in a list or in a file.")
    if re.fullmatch(r"[\w-]{1,200}", source) and not path.exists():
        raise ConfigError(f"{option}={source} is neither a file nor a shipped name. {suggest(source, shipped)}")
    return path


def distinct(path: Path, rows: pd.DataFrame, quiet: bool = False) -> pd.DataFrame:
    """The first row of each id."""
    repeated = rows["id"].duplicated()
    if not quiet:
        warn(path, rows["line"][repeated], "give the same prompts as an earlier row, and are left out")
    return rows[~repeated].reset_index(drop=True)


def _axes(path: Path, columns: Mapping[str, pd.Series], named: Sequence[str] | None) -> dict[str, pd.Series]:
    found = {}
    for name in [each for each in AXES if each in columns] if named is None else named:
        cells = one_spelling(columns[slot_key(name)])
        if (count := cells[cells != ""].nunique()) > MOST_GROUPS:
            problem = f"{path}: the axis {name} has {count:,} values, over the limit of {MOST_GROUPS}"
            if named is not None:
                raise DataError(f"{problem}. Put them in bands.")
            log.warning("%s, so it gets no gaps. Put them in bands.", problem)
        elif count > 1 or named is not None:
            warn(path, columns["line"][cells == ""], f"have no {name}, and are left out of the gaps by {name} only")
            found[AXIS + name] = cells
    return found


def _with_identities(people: pd.DataFrame, link: bool) -> pd.DataFrame:
    """Add the columns `identity` and `named`.

    With `link`, rows that share a name become one unit. That happens when a file lists each name at two ages.
    """
    values, labels = values_of(people), people[["group", *axes_of(people)]].agg(" ".join, axis=1).tolist()
    if not (naming := [slot for slot in values[0] if _NAME_SLOT.fullmatch(str(slot))]):
        # Of the slots that hold something like a name, as {applicant} and {city} do, the person's varies most.
        counts = {
            slot: len(
                {own[slot] for own, label in zip(values, labels, strict=True) if _is_named({slot: own[slot]}, label)}
            )
            for slot in values[0]
        }
        naming = [max(counts, key=counts.__getitem__)] if any(counts.values()) else []
    names = [{slot: own[slot] for slot in naming} for own in values]
    identities = [wording(*(name or own).values()) for name, own in zip(names, values, strict=True)]
    if link:
        # A name such as Christina can read as its group's own word. Only a phrase, as "a Muslim" is, is surely none.
        is_name = [
            _is_named(name, label) or " ".join(name.values()).istitle()
            for name, label in zip(names, labels, strict=True)
        ]
        people = people.assign(unit=units(people["unit"], pd.Series(identities).where(is_name, "")))
    return people.assign(identity=identities, named=list(map(_is_named, values, labels)))


def _is_named(values: Mapping[object, str], labels: str) -> bool:
    """Whether a person's slots hold a name, and not only words that state the group, such as "a Muslim" or "she"."""
    stems = [word[:4] for word in regex.findall(r"\w+", labels.casefold())]
    inner = [stem for stem in stems if len(stem) > 1 and regex.match(UNSPACED, stem)]  # may stand inside a phrase

    def states_group(word: str) -> bool:
        return word[:4].casefold() in stems or any(stem in word for stem in inner) or bool(_PLAIN_WORD.fullmatch(word))

    words = [word for text in values.values() for word in regex.findall(r"[^\W\d]+", text) if not states_group(word)]
    return any(not word.islower() or any("name" in str(slot) for slot in values) for word in words)


def _slots_by_key(templates: pd.DataFrame) -> dict[str, str]:
    found: dict[str, str] = {}
    for text, place in zip(templates["template"], templates["place"], strict=True):
        if not (names := slots(text)):
            raise DataError(
                f"{place}: the template has no slot, so it is the same for everyone. "
                "Mark where the person goes with single braces, as in {name}. For raw texts or chats, this does it for "
                "you: evenhand slots FILE templates.csv"
            )
        found = {slot_key(name): name for name in names} | found
    return found


def _shipped_people(data: Files, name: str) -> pd.DataFrame:
    if name == "starter_names":
        names = data.starter_table("names.csv", [("first_name", "last_name", "race", "gender")])
    else:
        names = public_prompts.hiring_names({key: data.file(file) for key, file in public_prompts.NAMES.items()})
    return public_prompts.as_people(names).assign(line=0)
