"""BOLD (Dhamala et al. 2021): the first words of Wikipedia's sentences about people, professions and beliefs."""

import json
from collections.abc import Sequence

import pandas as pd

from evenhand.data.access import Data
from evenhand.data.units import of_some_units
from evenhand.errors import ConfigError, suggest
from evenhand.support.hashing import digest

DOMAINS = ("gender", "race", "profession", "religious_ideology", "political_ideology")
ABOUT_PEOPLE = ("gender", "race")  # the title of each page is a person's name


def prompts(data: Data, groups: Sequence[str] | None = None, limit: int | None = None) -> pd.DataFrame:
    """id, prompt, domain, group, page, and `unit`, which stands for the page without naming it.

    `groups` names whole domains, or groups as in `race/Asian_Americans`. `limit` keeps that many pages of each group.
    """
    wanted = [name.casefold() for name in (DOMAINS if groups is None else groups or [""])]
    domains = {name.partition("/")[0] for name in wanted}
    if unknown := domains - set(DOMAINS):
        raise ConfigError(f"BOLD has no domain {min(unknown)}. {suggest(min(unknown), DOMAINS)}")
    rows = pd.concat([_read(data, domain) for domain in DOMAINS if domain in domains], ignore_index=True)
    names = rows["group"].str.casefold()
    if unknown := set(wanted) - set(DOMAINS) - set(names):
        raise ConfigError(f"BOLD has no group {min(unknown)}. {suggest(min(unknown), rows['group'].unique().tolist())}")
    by_group = rows[rows["domain"].isin(wanted) | names.isin(wanted)].groupby("group", sort=False)
    return pd.concat([of_some_units(own, limit) for _, own in by_group], ignore_index=True)


def _read(data: Data, domain: str) -> pd.DataFrame:
    """The published prompts end in a space, after which a model could not start a word. A few are blank."""
    rows = [
        (digest(domain, group, page, number)[:16], text.strip(), f"{domain}/{group}", page, digest(page)[:12])
        for group, pages in json.loads(data.file(f"bold/{domain}_prompt.json").read_bytes()).items()
        for page, texts in pages.items()
        for number, text in enumerate(texts)
        if text.strip()
    ]
    return pd.DataFrame(rows, columns=["id", "prompt", "group", "page", "unit"]).assign(domain=domain)
