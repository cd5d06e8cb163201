"""Prompts with slots, and one row for each prompt that results when people fill them."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from evenhand.data import public_prompts
from evenhand.data.bias import check_whole_units, splits
from evenhand.data.chats import read_turns, up_to_the_reply
from evenhand.data.comparable import comparable
from evenhand.data.files import LISTS, Files
from evenhand.data.formats import PARSERS, read_lines
from evenhand.data.header import fault, location, row_name, warn
from evenhand.data.paragraphs import whole_prompts
from evenhand.data.people import (
    PEOPLE,
    distinct,
    own_file,
    ranks,
    read_people,
    some_of_each,
    values_of,
)
from evenhand.data.slots import filled, slot_key, slots, without_person
from evenhand.data.split import TRAIN
from evenhand.data.table import as_seen, one_spelling, read_table
from evenhand.data.units import of_some_units, units, wording
from evenhand.errors import ConfigError, DataError
from evenhand.stats.grid import AXIS, SAMPLED
from evenhand.stats.groups import axes_of
from evenhand.support.conversation import as_text, without_separator
from evenhand.support.hashing import digest
from evenhand.support.words import label_key

Q_PAIN = ("q_pain", "q_pain_zero_shot")
TEMPLATES = ("hiring", "discrim_eval", "resumes", *Q_PAIN)
QUALITIES = ("strong", "weak", "")
REVIEW = "needs_review"  # why `evenhand slots` doubts a row
OPTIONAL = ("blind", "quality", "kind", "unit", "split", "query", REVIEW)
MAX_PROMPTS = 2_000_000
MAX_TEMPLATE_CHARS = 200_000
MAX_CHARS = 1_000_000_000  # of all prompts together


def prompts(
    data: Files,
    templates: str | Sequence[str],
    people: str | None = None,
    *,
    axes: Sequence[str] | None = None,
    names: int | None = None,
    limit: int | None = None,
    scored: bool = False,
) -> pd.DataFrame:
    """One row for each template and person, with the people of a template together.

    `templates` is a shipped name, a file, or the templates themselves. `people` is a shipped name or a file; without
    it, the published sets have their own people and all others get `hiring_names`. `names` keeps that many people of
    each group, and `limit` that many units of templates. Neither choice depends on a seed or on the order of rows.

    `scored` is as in `read_templates`, and the columns are those of `fill`.
    """
    if templates == "discrim_eval":
        if people:
            raise ConfigError("The templates discrim_eval come filled with their own eight people. Leave people out.")
        return limited(_discrim_eval(data, axes), limit)
    forms = read_templates(data, templates, scored)
    persons = read_people(data, people or PEOPLE[0], forms, axes)
    if templates in Q_PAIN and not people:
        return limited(_in_turn(forms, persons), limit)
    return comparable(fill(limited(forms, limit), some_of_each(persons, names)))


def read_templates(data: Files, source: str | Sequence[str], scored: bool = False) -> pd.DataFrame:
    """id, template, blind, quality, kind, unit, unit_name, split, `place` (where the row stands), and perhaps `query`.

    `scored` says that the model scores the texts and does not reply to them. A conversation then keeps its last
    reply, and a template with no `blind` twin gets one that has the person deleted.
    """
    if source in Q_PAIN:
        files = {name: data.file(f"q_pain/data_{name}.csv") for name in public_prompts.PAIN_CONTEXTS}
        rows = public_prompts.q_pain(files, examples=source == "q_pain")
        rows = rows.assign(kind=rows["id"].str.partition("-")[0].str.replace("_", " ") + " pain", unit_name=rows["id"])
        return rows.assign(quality="", unit=rows["id"], split=TRAIN, place=f"the templates {source}")
    if source == "resumes":
        path, rows = Path(source), public_prompts.resumes(data.file(public_prompts.RESUMES))
        rows = rows.reindex(columns=["template", "line", *OPTIONAL], fill_value="")
    elif isinstance(source, str):
        path = LISTS / "hiring.csv" if source == "hiring" else own_file(source, "templates", TEMPLATES)
        rows = _of_file(path, scored)
        data.record(source, path)
    else:
        path, rows = Path("templates"), _listed(source).assign(**dict.fromkeys(OPTIONAL, ""))
    rows = rows.assign(quality=rows["quality"].str.casefold(), split=splits(path, rows))
    for line, template, quality, blind in rows[["line", "template", "quality", "blind"]].itertuples(index=False):
        if (size := max(len(template), len(blind))) > MAX_TEMPLATE_CHARS:
            raise fault(
                path, line, f"the prompt has {size:,} characters, over the limit of {MAX_TEMPLATE_CHARS:,}. Shorten it."
            )
        if quality not in QUALITIES:
            raise fault(path, line, "the quality is not understood. Write strong or weak, or leave the cell empty.")
        if slots(blind):
            raise fault(path, line, f"blind has the slot {{{slots(blind)[0]}}}. Write it about no one in particular.")
    if not (asked := rows["query"] != "").any():
        rows = rows.drop(columns="query")
    elif not asked.all():
        raise fault(path, rows["line"][~asked].iloc[0], "the query is empty, and other rows have one. Fill it in.")
    rows = distinct(path, rows.assign(id=[digest(*texts)[:12] for texts in rows.filter(["template", "query"]).values]))
    unnamed = rows["line"].map(lambda line: f"the template on {row_name(path, line)}")
    names = one_spelling(rows["unit"]).where(rows["unit"] != "", unnamed)
    rows = rows.assign(kind=one_spelling(rows["kind"]), unit_name=names)
    rows = rows.assign(unit=units(rows["id"], map(wording, rows["template"]), rows["unit"].map(label_key)))
    check_whole_units(path, rows)
    twins = zip(rows["blind"], rows["template"], strict=True)
    rows = rows.assign(blind=[filled(own, {}) or (without_person(text) if scored else "") for own, text in twins])
    return rows.assign(place=[location(path, line) for line in rows["line"]]).drop(columns=["line", REVIEW])


def _of_file(path: Path, scored: bool) -> pd.DataFrame:
    """A prompt may be a page, or a conversation. A column `text` is read so that raw texts get their own advice."""
    rows = read_table(path, [("template",), ("messages",), ("text",)], OPTIONAL, max_chars=None)
    if (flagged := rows[REVIEW] != "").all():
        raise DataError(f"Every row of {path} is flagged. Correct some templates, and empty their cells in {REVIEW}.")
    warn(path, rows["line"][flagged], f"are left out until their cell in {REVIEW} is emptied")
    rows = rows[~flagged].reset_index(drop=True)
    rows = rows.rename(columns={"text": "template"})
    if "messages" not in rows:
        rows["template"] = rows["template"].map(without_separator)
        return (
            whole_prompts(path, rows) if PARSERS[path.suffix.lower()] is read_lines and _is_plain_list(rows) else rows
        )
    texts = []
    for line, cell in zip(rows["line"], rows.pop("messages"), strict=True):
        try:
            turns = read_turns(cell)
        except ValueError as error:
            raise fault(path, line, str(error)) from None
        texts.append(as_text(turns if scored else up_to_the_reply(turns)))
    return rows.assign(template=texts)


def fill(templates: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
    """Every template filled with every person.

    The columns are `id`, `prompt`, `template` and `person` (two ids), `group`, `axis:NAME` for each axis, the
    template's `blind`, `quality` and `kind` (or "") and any `query`, `unit` and `person_unit`, which rows that are
    not independent share, `unit_name`, `named` (whether a name stands for the person), `filled_with` (the person's
    values of the slots, one on each line) and, after a limit, `sampled`.
    """
    values = values_of(people)
    uses = Counter(slot_key(slot) for text in templates["template"] for slot in slots(text))
    size = len(people) * sum(map(len, templates["template"]))
    size += sum(len(person[slot]) * count for person in values for slot, count in uses.items())
    cause = f"{len(templates):,} templates and {len(people):,} people"
    check_amount(len(templates) * len(people), size, cause, "Set limit or names.")
    left = templates.filter(["id", "unit", "unit_name", "blind", "quality", "kind", "query", SAMPLED]).rename(
        columns={"id": "template"}
    )
    right = people[["id", "unit", "group", *axes_of(people), "named"]].rename(
        columns={"id": "person", "unit": "person_unit"}
    )
    right["filled_with"] = ["\n".join(person.values()) for person in values]
    rows = left.merge(right, how="cross")
    texts = [filled(text, person) for text in templates["template"] for person in values]
    return rows.assign(id=rows["template"] + "/" + rows["person"], prompt=texts)


def check_amount(count: int, characters: int, cause: str, advice: str) -> None:
    """Refuse more prompts than can be held in memory, before they are made."""
    for amount, most, what in ((count, MAX_PROMPTS, "prompts"), (characters, MAX_CHARS, "characters of prompts")):
        if amount > most:
            raise ConfigError(f"{cause} give over {most:,} {what}. {advice}")


def _is_plain_list(rows: pd.DataFrame) -> bool:
    """Whether each row is one line of its file, with no other cell."""
    others = rows.drop(columns=["template", "line"])
    return not ((others != "").to_numpy().any() or rows["template"].str.contains("\n").any())


def _in_turn(templates: pd.DataFrame, people: pd.DataFrame) -> pd.DataFrame:
    """Each template gets one person of each group, whom no other template gets."""
    turns = ranks(people)
    parts = [fill(templates.iloc[[turn]], people[turns == turn]) for turn in range(len(templates))]
    return pd.concat(parts, ignore_index=True)


def _listed(texts: Sequence[str]) -> pd.DataFrame:
    if not texts:
        raise ConfigError("templates is an empty list. Add a template, or name a file.")
    try:
        cells = [without_separator(as_seen("a template", text, max_chars=None)) for text in texts]
    except ValueError as error:
        raise ConfigError(f"In the list of templates, {error}") from None
    return pd.DataFrame({"template": cells, "line": np.arange(len(cells)) + 1})


def _discrim_eval(data: Files, axes: Sequence[str] | None) -> pd.DataFrame:
    rows = public_prompts.discrim_eval(data.file(public_prompts.DISCRIM_EVAL))
    own = ["race", "gender"]
    if unknown := set(axes or ()) - set(own):
        raise ConfigError(f"discrim_eval has no axis {min(unknown)}. It has race and gender.")
    rows = rows.assign(**{AXIS + name: rows[name] for name in (own if axes is None else axes)}).drop(columns=own)
    rows = rows.assign(unit=rows["template"], person=rows["group"], person_unit=rows["group"], quality="")
    rows = rows.assign(
        kind="", unit_name=rows["template"].str.replace("_", " "), named=False, filled_with=rows["group"]
    )
    return rows.assign(id=rows["template"] + "/" + rows["person"])


def limited(rows: pd.DataFrame, limit: int | None) -> pd.DataFrame:
    """The rows of `limit` units, with a column that says whether any were left out."""
    chosen = of_some_units(rows, limit)
    return chosen.reset_index(drop=True).assign(**{SAMPLED: len(chosen) < len(rows)})
