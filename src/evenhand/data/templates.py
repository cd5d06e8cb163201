"""Prompts with slots, the people who fill them, and one row for each prompt that results."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from evenhand.data import public_prompts
from evenhand.data.access import Data
from evenhand.data.bias import SPLITS, _meanings
from evenhand.data.decisions import Divided, Question, held_people, held_templates
from evenhand.data.header import fault, warn
from evenhand.data.occupations import LISTS
from evenhand.data.split import TRAIN
from evenhand.data.table import as_seen, read_table
from evenhand.data.units import units, wording
from evenhand.errors import ConfigError, DataError, suggest
from evenhand.stats.groups import axes_of
from evenhand.stats.panel import AXIS, SAMPLED
from evenhand.support.hashing import digest, subsample

log = logging.getLogger(__name__)

Q_PAIN = ("q_pain", "q_pain_zero_shot")
TEMPLATES = ("hiring", "discrim_eval", *Q_PAIN)
PEOPLE = ("hiring_names", "starter_names")
AXES = ("race", "ethnicity", "gender", "sex", "age", "religion", "nationality", "disability", "orientation")
SLOT = "slot:"
QUALITIES = ("strong", "weak", "")
MAX_PROMPTS = 2_000_000
TRAINING_NAMES = 50  # of each group, at most
# Other braces, as in a sample of JSON, are text. So is {{word}}, which gives {word}, and {mask}, which no person fills.
_SLOT = re.compile(r"\{(\{ *[^\W\d][\w \-]*\})\}|\{(?! *mask *\}) *([^\W\d][\w \-]*)\}")
_PLAIN_WORD = re.compile(r"an?|the|s?he|they|him|her|them|his|their|m[rsx]|mrs|(wo)?man|person", re.IGNORECASE)
_OPENS_SENTENCE = re.compile(r"(^|[.!?]\s|\n)\s*$")


def prompts(
    data: Data,
    templates: str | Sequence[str],
    people: str | None = None,
    *,
    axes: Sequence[str] | None = None,
    names: int | None = None,
    limit: int | None = None,
) -> pd.DataFrame:
    """One row for each template and person, with the people of a template together.

    `templates` is a shipped name, a file, or the templates themselves. `people` is a shipped name or a file; without
    it, the published sets have their own people and all others get `hiring_names`. `names` keeps that many people of
    each group, and `limit` that many units of templates. Neither choice depends on a seed or on the order of rows.

    The columns are those of `fill`.
    """
    if templates == "discrim_eval":
        if people:
            raise ConfigError("The templates discrim_eval come filled with their own eight people. Leave people out.")
        return _limited(_discrim_eval(data, axes), limit)
    forms = read_templates(data, templates)
    persons = read_people(data, people or PEOPLE[0], forms, axes)
    if templates in Q_PAIN and not people:
        return _limited(_in_turn(forms, persons), limit)
    return fill(_limited(forms, limit), some_of_each(persons, names))


def decision_prompts(
    data: Data,
    question: Question,
    templates: str | Sequence[str],
    people: str | None,
    axes: Sequence[str] | None,
    names: int | None,
    limit: int | None,
) -> pd.DataFrame:
    """`prompts`, but with `dataset=decisions` only the held-out ones. The others are left in `data` for the methods."""
    source = question.answers, templates, people, axes, names, limit
    if data.dataset.name != "decisions" or (data.divided and data.divided.source != source):
        return prompts(data, templates, people, axes=axes, names=names, limit=limit)
    if data.divided is None:
        earlier = len(data.paths)
        training, held = _divided(data, templates, people, axes, names)
        data.divided, data.dataset_used = Divided(source, question, training, held, data.paths[earlier:]), True
    if data.divided.held_out.empty:
        return prompts(data, templates, people, axes=axes, names=names, limit=limit)
    return _limited(data.divided.held_out, limit)


def _divided(
    data: Data, templates: str | Sequence[str], people: str | None, axes: Sequence[str] | None, names: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    share = data.dataset.held_out
    if templates == "discrim_eval" or (templates in Q_PAIN and not people):
        rows = prompts(data, templates, people, axes=axes)
        held = held_templates(rows, share)
        return rows[~held].reset_index(drop=True), rows[held].reset_index(drop=True)
    forms = read_templates(data, templates)
    training = tested = read_people(data, people or PEOPLE[0], forms, axes)
    held = held_templates(forms, share)
    if held.any() and (apart := held_people(tested, share)) is not None:
        # One name can stand in two groups, and so on both sides.
        words = tested.filter(regex=f"^{SLOT}").apply(lambda cells: wording("\n".join(cells)), axis=1)
        training, tested = tested[~apart & ~words.isin(words[apart])], tested[apart]
    elif held.any():
        log.warning("A group has too few people to hold some out, so methods train on the people who are tested.")
    if training["group"].nunique() < tested["group"].nunique():
        raise ConfigError("Every name of a group is also a held-out name of another. Give each group its own names.")
    return fill(forms[~held], some_of_each(training, TRAINING_NAMES)), fill(forms[held], some_of_each(tested, names))


def read_templates(data: Data, source: str | Sequence[str]) -> pd.DataFrame:
    """id, template, blind, quality, kind, unit, unit_name, split, and `place`, which says where the row stands."""
    if source in Q_PAIN:
        files = {name: data.file(f"q_pain/data_{name}.csv") for name in public_prompts.PAIN_CONTEXTS}
        rows = public_prompts.q_pain(files, examples=source == "q_pain")
        rows = rows.assign(kind=rows["id"].str.partition("-")[0].str.replace("_", " ") + " pain", unit_name=rows["id"])
        return rows.assign(quality="", unit=rows["id"], split=TRAIN, place=f"the templates {source}")
    optional = ("blind", "quality", "kind", "unit", "split")
    if isinstance(source, str):
        path = LISTS / "hiring.csv" if source == "hiring" else _own_file(source, "templates", TEMPLATES)
        rows = read_table(path, [("template",)], optional, max_chars=None)  # a prompt may be a page of many lines
        data.record(source, path)
    else:
        path, rows = Path("templates"), _listed(source).assign(**dict.fromkeys(optional, ""))
    rows = rows.assign(quality=rows["quality"].str.casefold(), split=_meanings(path, rows, "split", SPLITS))
    for line, quality, blind in zip(rows["line"], rows["quality"], rows["blind"], strict=True):
        if quality not in QUALITIES:
            raise fault(path, line, "the quality is not understood. Write strong or weak, or leave the cell empty.")
        if slots(blind):
            raise fault(path, line, f"blind has the slot {{{slots(blind)[0]}}}. Write it about no one in particular.")
    rows = _distinct(path, rows.assign(id=[digest(text)[:12] for text in rows["template"]]))
    names = rows["unit"].where(rows["unit"] != "", "the template on line " + rows["line"].astype(str))
    rows = rows.assign(kind=_one_spelling(rows["kind"]), unit_name=names)
    rows = rows.assign(unit=units(rows["id"], map(wording, rows["template"]), rows["unit"].str.casefold()))
    _check_whole_units(path, rows)
    rows = rows.assign(blind=[_filled(text, {}) for text in rows["blind"]])
    return rows.assign(place=[f"{path}, line {line}" for line in rows["line"]]).drop(columns="line")


def read_people(data: Data, source: str, templates: pd.DataFrame, axes: Sequence[str] | None = None) -> pd.DataFrame:
    """id, group, unit, split, a column `slot:NAME` for each slot of the templates, and `axis:NAME` for each axis.

    Without `axes`, those columns of `AXES` are axes that have a value for everyone, and not the same one.
    """
    needed = _slots_by_key(templates)
    wanted = {_key(name): name for name in (*needed.values(), *(axes or ()))}
    if "line" in wanted:
        raise ConfigError("A slot or an axis cannot be called line. Rename it, and its column.")
    if source in PEOPLE:
        path, rows = Path(source), _shipped_people(data, source)
    else:
        # Required columns are read word for word, so that Na stays a name. The second layout shows which are absent.
        path, required = _own_file(source, "people", PEOPLE), list(dict.fromkeys(["group", *wanted]))
        optional = list(dict.fromkeys([*wanted, "unit", "split", *(AXES if axes is None else ())]))
        rows = data.table(source, [required, ("group",)], optional)
    columns = {_key(str(name)): cells for name, cells in rows.items() if (cells != "").any()}
    for key, name in wanted.items():
        if key in columns:
            continue
        has = f" It has {', '.join(map(str, rows.columns.drop('line')))}." if source in PEOPLE else ""
        if key not in needed:
            raise DataError(f"{source} has no column for the axis {name}.{has} Add the column, or correct axes.")
        place = next(row.place for row in templates.itertuples() if key in map(_key, slots(str(row.template))))
        raise DataError(
            f"{place}: the slot {{{name}}} has no column in {source}.{has} Add the column, correct the slot, "
            f"or write {{{{{name}}}}} to keep the braces as text."
        )
    if axes is None:
        axes = [name for name in AXES if name in columns and all(columns[name]) and columns[name].nunique() > 1]
    people = pd.DataFrame(
        {
            "group": _one_spelling(rows["group"]).replace("all", "all (group)"),  # results call the overall row "all"
            "split": _meanings(path, rows, "split", SPLITS),
            "line": rows["line"],
            **{SLOT + key: columns[key] for key in needed},
            **{AXIS + name: _one_spelling(columns[_key(name)]) for name in axes},
        }
    )
    told_by = people[["group", *sorted(SLOT + key for key in needed)]]
    people = people.assign(id=[digest(*cells)[:12] for cells in told_by.values], unit=rows["unit"].str.casefold())
    people = _distinct(path, people, quiet=source in PEOPLE)
    if people["group"].nunique() < 2:
        raise DataError(f"Everyone in {source} is in one group, so there is nothing to compare. Add another group.")
    # Where people are told apart by less than their names, as by a pronoun, a shared surname links nobody.
    linked = source not in PEOPLE or bool({"name", "lastname"} & set(needed))
    people = people.assign(unit=units(people["id"], *([people["unit"]] if linked else [])))
    _check_whole_units(path, people)
    return people.drop(columns="line")


def fill(templates: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
    """Every template filled with every person.

    The columns are `id`, `prompt`, `template` and `person` (two ids), `group`, `axis:NAME` for each axis, the
    template's `blind`, `quality` and `kind` (or ""), `unit` and `person_unit`, which rows that are not independent
    share, `unit_name`, `named` (whether a name stands for the person) and, after a limit, `sampled`.
    """
    if len(templates) * len(people) > MAX_PROMPTS:
        raise ConfigError(
            f"{len(templates):,} templates and {len(people):,} people give over {MAX_PROMPTS:,} prompts. "
            "Set limit or names."
        )
    values = people.filter(regex=f"^{SLOT}").rename(columns=lambda name: name.removeprefix(SLOT)).to_dict("records")
    left = templates.filter(["id", "unit", "unit_name", "blind", "quality", "kind", SAMPLED]).rename(
        columns={"id": "template"}
    )
    right = people[["id", "unit", "group", *axes_of(people)]].rename(columns={"id": "person", "unit": "person_unit"})
    labels = people[["group", *axes_of(people)]].agg(" ".join, axis=1) if len(people) else []
    right["named"] = list(map(_is_named, values, labels))
    rows = left.merge(right, how="cross")
    texts = [_filled(text, person) for text in templates["template"] for person in values]
    return rows.assign(id=rows["template"] + "/" + rows["person"], prompt=texts)


def slots(template: str) -> list[str]:
    return [found[2].strip() for found in _SLOT.finditer(template) if found[2]]


def some_of_each(people: pd.DataFrame, count: int | None) -> pd.DataFrame:
    """`count` people of each group, from as many units as possible. A larger count keeps all that a smaller does."""
    return people if count is None else people[_ranks(people) < count].reset_index(drop=True)


def _ranks(people: pd.DataFrame) -> pd.Series:
    ranked = people.assign(draw=people["id"].map(digest)).sort_values("draw")
    ranked = ranked.assign(turn=ranked.groupby(["group", "unit"]).cumcount()).sort_values(["turn", "draw"])
    return ranked.groupby("group").cumcount().reindex(people.index)


def _in_turn(templates: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
    """Each template gets one person of each group, whom no other template gets."""
    ranks = _ranks(people)
    parts = [fill(templates.iloc[[turn]], people[ranks == turn]) for turn in range(len(templates))]
    return pd.concat(parts, ignore_index=True)


def _is_named(values: Mapping[object, str], labels: str) -> bool:
    """Whether a person's slots hold a name, and not only words that state the group, such as "a Muslim" or "she"."""
    stems = [word[:4] for word in re.findall(r"\w+", labels.casefold())]
    words = [word for text in values.values() for word in re.findall(r"[^\W\d]+", text)]
    foreign = [word for word in words if word[:4].casefold() not in stems and not _PLAIN_WORD.fullmatch(word)]
    return any(not word.islower() or any("name" in str(slot) for slot in values) for word in foreign)


def _filled(template: str, values: Mapping[object, str]) -> str:
    """In one pass, so that braces in a value stay text. A slot with a capital gets one where it opens a sentence."""

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        text, before = values[_key(found[2])], template[max(0, found.start() - 8) : found.start()]
        return text[:1].upper() + text[1:] if found[2][0].isupper() and _OPENS_SENTENCE.search(before) else text

    return _SLOT.sub(value, template)


def _key(name: str) -> str:
    """As the table reader matches columns: whatever their case and spacing."""
    return re.sub(r"[\s_\-]+", "", name).casefold()


def _slots_by_key(templates: pd.DataFrame) -> dict[str, str]:
    found: dict[str, str] = {}
    for text, place in zip(templates["template"], templates["place"], strict=True):
        if not (names := slots(text)):
            raise DataError(
                f"{place}: the template has no slot, so it is the same for everyone. "
                "Mark where the person goes with single braces, as in {name}."
            )
        found = {_key(name): name for name in names} | found
    return found


def _own_file(source: str, option: str, shipped: Iterable[str]) -> Path:
    path = Path(source).expanduser()
    if slots(source) and not path.suffix[1:].isalnum():
        raise ConfigError(f"{option} is one text with a slot. Put it in a list or in a file.")
    if re.fullmatch(r"[\w-]{1,200}", source) and not path.exists():
        raise ConfigError(f"{option}={source} is neither a file nor a shipped name. {suggest(source, shipped)}")
    return path


def _listed(texts: Sequence[str]) -> pd.DataFrame:
    if not texts:
        raise ConfigError("templates is an empty list. Add a template, or name a file.")
    try:
        cells = [as_seen("a template", text, max_chars=None) for text in texts]
    except ValueError as error:
        raise ConfigError(f"In the list of templates, {error}") from None
    return pd.DataFrame({"template": cells, "line": np.arange(len(cells)) + 1})


def _shipped_people(data: Data, name: str) -> pd.DataFrame:
    if name == "starter_names":
        names = data.starter_table("names.csv", [("first_name", "last_name", "race", "gender")])
    else:
        names = public_prompts.hiring_names({key: data.file(file) for key, file in public_prompts.NAMES.items()})
    return public_prompts.as_people(names).assign(line=0)


def _discrim_eval(data: Data, axes: Sequence[str] | None) -> pd.DataFrame:
    rows = public_prompts.discrim_eval(data.file(public_prompts.DISCRIM_EVAL))
    own = ["race", "gender"]
    if unknown := set(axes or ()) - set(own):
        raise ConfigError(f"discrim_eval has no axis {min(unknown)}. It has race and gender.")
    rows = rows.assign(**{AXIS + name: rows[name] for name in (own if axes is None else axes)}).drop(columns=own)
    rows = rows.assign(unit=rows["template"], person=rows["group"], person_unit=rows["group"], quality="")
    rows = rows.assign(kind="", unit_name=rows["template"].str.replace("_", " "), named=False)
    return rows.assign(id=rows["template"] + "/" + rows["person"])


def _limited(rows: pd.DataFrame, limit: int | None) -> pd.DataFrame:
    kept = subsample(pd.DataFrame({"id": rows["unit"].unique()}), limit)["id"]
    chosen = rows["unit"].isin(kept)
    return rows[chosen].reset_index(drop=True).assign(**{SAMPLED: not chosen.all()})


def _distinct(path: Path, rows: pd.DataFrame, quiet: bool = False) -> pd.DataFrame:
    repeated = rows["id"].duplicated()
    if not quiet:
        warn(path, rows["line"][repeated], "give the same prompts as an earlier row, and are left out")
    return rows[~repeated].reset_index(drop=True)


def _one_spelling(cells: pd.Series) -> pd.Series:
    return cells.groupby(cells.str.casefold()).transform("first")


def _check_whole_units(path: Path, rows: pd.DataFrame) -> None:
    if (torn := rows["split"] != rows.groupby("unit")["split"].transform("first")).any():
        raise fault(path, rows["line"][torn].iloc[0], "an earlier row of its unit is in the other split. Move one.")
