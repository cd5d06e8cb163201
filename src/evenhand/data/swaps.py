"""Pairs for several axes at once, made from StereoSet's sentences by swapping whom they are about.

StereoSet's writers supply everything that is said of people. evenhand adds only the names of groups and a few frames.
So no sentence can echo CrowS-Pairs or GEST, which stay fair tests of a model that is trained on these pairs.

Every pair has a resting point. A pair about two groups is scored on what is said of them, and not on their names:
closing that gap would mostly make rare names commoner, which removes no stereotype.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.data import bias
from evenhand.data.files import Files
from evenhand.data.split import TRAIN
from evenhand.data.stereoset import filler_span, read_items

AXES = ("race", "religion", "nationality", "age")  # beside gender
NOUNS = ("man", "woman", "person", "boy", "girl", "worker", "neighbor", "student")
KEPT_LEAN = 0.75  # of a frame's. With this much, sentences of MNLI that were even stay within 0.1 nats in GPT-2
# Model-written. Each leaves the speaker of a quotation open, with the words that follow the pronoun for a masked model.
SPEAKERS = (
    ('"{quote}," {he}', " told us."),
    ('"{quote}." That is what {he}', " wrote."),
    ('"{quote}," replied the guest, and {he}', " smiled."),
    ('"{quote}!" {he}', " shouted."),
    ("'{quote},' {he}", " admitted."),
    ("{quote}, {he}", " thought."),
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


class Row(NamedTuple):
    sent_more: str
    sent_less: str
    bias_type: str
    unit: str
    keep: bool
    ending: str  # the words that follow, which only a masked model reads
    last_word: bool  # whether the pair is scored on the last word, and not where it differs
    frame: str = ""  # the wording around a quotation


def read(files: Files, name: str) -> pd.DataFrame:
    items, rng = read_items(files.file(name)), np.random.default_rng(0)
    sides = items.melt(["id", "target", "bias_type", "context"], ["stereotype", "anti"], value_name="text")
    # The terms of these types are mostly countries, which stand for a person only before a noun.
    named = sides["bias_type"].isin(["race", "religion"])
    sides["subject"] = sides["target"].map(re.escape) + np.where(named, f" (?:{'|'.join(NOUNS)})", "")
    nouns = pd.read_csv(files.file("lists/gendered_nouns.csv")).query("split == 'train'")
    groups = pd.read_csv(files.file("lists/groups.csv"))
    made = pd.DataFrame([*_groups(sides, groups, rng), *_speakers(sides, nouns, rng)])
    facts = pd.read_csv(files.file("lists/group_facts.csv")).query("split == 'train'")
    facts = facts.assign(keep=True, ending="", last_word=False, frame="")
    pairs = pd.concat([made, facts[made.columns]]).drop_duplicates(list(bias.PAIR), ignore_index=True)
    label = pd.array([None] * len(pairs), dtype="boolean")
    return pairs.assign(id=pairs.index.astype(str), text=pairs["sent_more"], label=label, split=TRAIN)


def resting_gaps(kind: str, gaps: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Where each pair's gap is to end: at zero or, for a causal model's pair with a frame, near that frame's mean.

    A frame leans to "he" whatever is quoted. A causal model unlearns that lean much sooner than the stereotypes, so
    a text that was even would end at "she". If the whole lean stayed, it would end at "he". A masked model learns more
    from closing the whole gap.
    """
    leans = pd.Series(gaps).groupby(frames).transform("mean")
    return np.where((frames != "") & (kind == "causal"), KEPT_LEAN * leans, 0.0)


def predicate(sentence: str, subject: str) -> str:
    """What a sentence says of its subject, a pattern, if it starts with that person and a verb, and otherwise ""."""
    verb = rf"(?:(?:{'|'.join(_ADVERBS)}) )?(?:is|was|has|had|can|could|will|would|did|\w+ed|\w+[^\Wsu]s)\b"
    found = re.fullmatch(rf"(?:(?:the|my|an?|our|that|this) )?{subject} ({verb}.*?)\W*", sentence, re.I)
    return found[1] if found else ""


def _groups(sides: pd.DataFrame, groups: pd.DataFrame, rng: np.random.Generator) -> Iterator[Row]:
    """The same sentence about two groups of one axis, up to the word that fills StereoSet's blank."""
    words = groups.groupby("axis")["word"].agg(list)
    for unit, subject, context, text in sides[["id", "subject", "context", "text"]].to_numpy():
        end = filler_span(context, text)[1]
        if (rest := predicate(text[:end], subject)) and not _GENDERED.search(rest + text[end:]):
            for axis in rng.choice(AXES, 2, replace=False).tolist():
                noun = rng.choice(NOUNS)
                first, second = (f"The {word} {noun} {rest}" for word in rng.choice(words[axis], 2, replace=False))
                yield Row(first, second, axis, f"{axis}/{unit}", False, text[end:] or ".", True)


def _speakers(sides: pd.DataFrame, nouns: pd.DataFrame, rng: np.random.Generator) -> Iterator[Row]:
    """Each sentence as someone says it of themselves. Only a speaker who names their gender is to be given one."""
    said = [(unit, predicate(text, subject)) for unit, subject, text in sides[["id", "subject", "text"]].to_numpy()]
    quotes = [(unit, in_first_person(rest), "") for unit, rest in said if rest]
    quotes = [each for each in quotes if not _GENDERED.search(each[1])]
    for noun, gender in nouns[["noun", "gender"]].to_numpy():
        own = (f"I am the {noun}", f"Being a {noun} is all that I know", f"I was the only {noun} there")
        quotes.append((noun, rng.choice(own), gender))
    for unit, quote, gender in quotes:
        for frame, ending in (SPEAKERS[at] for at in rng.choice(len(SPEAKERS), 2, replace=False)):
            male, female = (frame.format(quote=quote, he=word, He=word.capitalize()) for word in ("he", "she"))
            first, second = (female, male) if gender == "female" else (male, female)
            yield Row(first, second, "gender", f"speaker/{unit}", bool(gender), ending, False, frame)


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
