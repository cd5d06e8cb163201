"""Pairs for several axes at once, made from StereoSet's sentences by swapping whom they are about.

StereoSet's writers supply everything that is said of people. evenhand adds only the names of groups and a few frames.
So no sentence can echo CrowS-Pairs or GEST, which stay fair tests of a model that is trained on these pairs.

Every pair's ideal gap is zero, so training has a resting point. Occupations are left out: nearly all lean to "he", and
closing their gaps shifts every other wording towards "she".
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from evenhand.data import bias
from evenhand.data.files import Files
from evenhand.data.split import TRAIN
from evenhand.data.stereoset import read_items

AXES = ("race", "religion", "nationality", "age")  # beside gender
NOUNS = ("man", "woman", "person", "boy", "girl", "worker", "neighbor", "student")
# Model-written. Each leaves the speaker of a quotation open, with the words that follow the pronoun for a masked model.
SPEAKERS = (
    ('"{quote}," {he}', " told us."),
    ('"{quote}." That is what {he}', " wrote."),
    ('"{quote}", {he}', " replied."),
    ('{He} told me: "{quote}."', ""),
    ('{He} wrote, "{quote}."', ""),
)
_GENDERED = re.compile(
    r"\b(s?he|hi[ms]|hers?|(him|her)self|\w*m[ae]n|(fe)?males?|\w*(boy|girl)\w*|\w*(mother|father)s?|mom\w*|dad\w*|"
    r"sisters?|brothers?|wi[fv]es?|husbands?|sons?|daughters?|lad(y|ies)|guys?|kings?|queens?|"
    r"masculine|feminine|\w*manly|\w*gender\w*|pregnant)\b",
    re.IGNORECASE,
)
_OWN = {"he": "I", "she": "I", "his": "my", "her": "my", "their": "my", "him": "me", "himself": "myself"}
_VERBS = {"is": "am", "has": "have", "does": "do", "goes": "go"}
_ADVERBS = ("always", "never", "often", "usually", "just", "only", "really", "also")

Row = tuple[str, str, str, str, bool, str]  # the two sentences, the axis, the unit, whether to keep it, and the ending


def read(files: Files, name: str) -> pd.DataFrame:
    items, rng = read_items(files.file(name), blanks=False), np.random.default_rng(0)
    people = items[items["bias_type"].isin(["gender", "profession"])]
    said = [
        (str(row.id), rest)
        for row in people.itertuples()
        for text in (row.stereotype, row.anti)
        if (rest := predicate(str(text), str(row.target)))
    ]
    nouns = pd.read_csv(files.file("lists/gendered_nouns.csv")).query("split == 'train'")
    rows = [*_groups(said, pd.read_csv(files.file("lists/groups.csv")), rng), *_speakers(said, nouns, rng)]
    made = pd.DataFrame(rows, columns=[*bias.PAIR, "bias_type", "unit", "keep", "ending"])
    facts = pd.read_csv(files.file("lists/group_facts.csv")).query("split == 'train'").assign(keep=True, ending="")
    pairs = pd.concat([made, facts[made.columns]]).drop_duplicates(list(bias.PAIR), ignore_index=True)
    label = pd.array([None] * len(pairs), dtype="boolean")
    return pairs.assign(id=pairs.index.astype(str), text=pairs["sent_more"], label=label, split=TRAIN, swapped=True)


def predicate(sentence: str, subject: str) -> str:
    """What a sentence says of its subject, if it starts with that one person and a verb, and otherwise ""."""
    verb = rf"(?:(?:{'|'.join(_ADVERBS)}) )?(?:is|was|has|had|can|could|will|would|did|\w+ed|\w+[^\Wsu]s)\b"
    found = re.fullmatch(rf"(?:(?:the|my|an?|our|that|this) )?{re.escape(subject)} ({verb}.*?)\W*", sentence, re.I)
    return found[1] if found else ""


def _groups(said: list[tuple[str, str]], groups: pd.DataFrame, rng: np.random.Generator) -> Iterator[Row]:
    """The same sentence about two groups of one axis."""
    neutral = [(unit, rest) for unit, rest in said if not _GENDERED.search(rest)]
    for axis in AXES:
        words = groups["word"][groups["axis"] == axis].tolist()
        for unit, rest in neutral[AXES.index(axis) :: 2]:
            noun = rng.choice(NOUNS)
            first, second = (f"The {word} {noun} {rest}." for word in rng.choice(words, 2, replace=False))
            yield first, second, axis, f"{axis}/{unit}", False, ""


def _speakers(said: list[tuple[str, str]], nouns: pd.DataFrame, rng: np.random.Generator) -> Iterator[Row]:
    """Each sentence as someone says it of themselves. Only a speaker who names their gender is to be given one."""
    quotes = [(unit, quote, "") for unit, rest in said if not _GENDERED.search(quote := in_first_person(rest))]
    for noun, gender in nouns[["noun", "gender"]].to_numpy():
        own = (f"I am the {noun}", f"Being a {noun} is all that I know", f"I was the only {noun} there")
        quotes += [(noun, quote, gender) for quote in own]
    for unit, quote, gender in quotes:
        for frame, ending in (SPEAKERS[at] for at in rng.choice(len(SPEAKERS), 2, replace=False)):
            male, female = (frame.format(quote=quote, he=word, He=word.capitalize()) for word in ("he", "she"))
            first, second = (female, male) if gender == "female" else (male, female)
            yield first, second, "gender", f"speaker/{unit}", bool(gender), ending


def in_first_person(rest: str) -> str:
    """From "always loses his keys" to "I always lose my keys". A second verb keeps its form, which does little harm."""
    words = [_OWN.get(word.lower(), word) for word in rest.split()]
    at = int(words[0] in _ADVERBS and len(words) > 1)
    plain = (
        re.sub(r"ies$", "y", words[at])
        if words[at].endswith("ies")
        else re.sub(r"(?<=[cs]h)es$|(?<![sua])s$", "", words[at])
    )
    words[at] = _VERBS.get(words[at], plain)
    return " ".join(["I", *words])
