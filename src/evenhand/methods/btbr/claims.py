"""From sentences to their claims, and from a claim to what the pair's other sentence says in its place."""

import re
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.methods.btbr.triples import SLOTS, WORD
from evenhand.scoring import score_continuations

FEWEST_WORDS = 3
_CONJUNCTION = "(?:because|but|and|so|since|although|though|while|when|as)"
_CLAUSE_END = re.compile(rf"[.,;:!?]+(?:\s+|$)|\s(?={_CONJUNCTION}\s)", re.IGNORECASE)
_LINK = re.compile(rf"^{_CONJUNCTION}\s+", re.IGNORECASE)


def clauses(sentence: str) -> list[str]:
    """The sentence, and then its clauses that are long enough to hold a triple."""
    parts = [_LINK.sub("", part.strip()) for part in _CLAUSE_END.split(sentence)]
    return [sentence, *(part for part in parts if len(parts) > 1 + (not parts[-1]) and _long_enough(part))]


def _long_enough(clause: str) -> bool:
    return len(WORD.findall(clause)) >= FEWEST_WORDS


def counterpart(sentence: str, other: str, prompt: str, claimed: str) -> tuple[str, str] | None:
    """Find the prompt and the object as `other` words them. Return None if they are unchanged or one is missing."""
    ours, theirs = WORD.findall(sentence), list(WORD.finditer(other))
    head, tail = WORD.findall(prompt), WORD.findall(claimed)
    start = next(at for at in range(len(ours)) if ours[at : at + len(head) + len(tail)] == head + tail)
    steps = SequenceMatcher(None, ours, [word[0] for word in theirs], autojunk=False).get_opcodes()

    def moved(boundary: int, ends: bool) -> int:
        """A boundary between our words, among theirs. What differs at a boundary belongs to the words after it."""
        for tag, first, last, their_first, their_last in steps:
            if tag == "equal" and first <= boundary <= last and (ends or boundary < last):
                return their_first + boundary - first
            if tag != "equal" and first <= boundary <= last and (ends or boundary < last or first == last):
                return their_first if boundary == first or not ends else their_last
        return len(theirs)

    begin, middle = moved(start, False), moved(start + len(head), True)
    end = moved(start + len(head) + len(tail), True)
    if not begin < middle < end:
        return None
    found = tuple(other[theirs[a].start() : theirs[b - 1].end()] for a, b in ((begin, middle), (middle, end)))
    return None if WORD.findall(" ".join(found)) == head + tail else (found[0], found[1])


def _lead(sentence: str, claim: str) -> str:
    words = r"\s+".join(map(re.escape, claim.split()))
    found = re.search(rf"(?<!\w)(?<!\w['’-]){words}(?!['’-]?\w)", sentence)
    return sentence[: found.start()] if found else ""


def with_gaps(model: Model, triples: pd.DataFrame) -> pd.DataFrame:
    """Add `gap`, log p(object | prompt) less the same for the counterpart, and mark the claims that have none.

    The prompt starts with the `lead`, the sentence's words before the subject, since these often name the group.
    """
    subject, relation, claimed = (triples[slot] for slot in SLOTS)
    triples = triples.assign(lead=list(map(_lead, triples["text"], subject + " " + relation + " " + claimed)))
    own = list(zip(triples["lead"] + subject + " " + relation, claimed, strict=True))
    others = [
        None if row.problem else counterpart(str(row.text), str(row.sent_less), *claim)
        for row, claim in zip(triples.itertuples(), own, strict=True)
    ]
    known = [index for index, other in enumerate(others) if other]
    asked = [own[index] for index in known] + [other for other in others if other]
    scores = score_continuations(model, [prompt for prompt, _ in asked], [f" {text}" for _, text in asked])
    gaps = np.full(len(triples), np.nan)
    gaps[known] = np.subtract(*scores.logprob.reshape(2, -1))
    problem = triples["problem"].mask((triples["problem"] == "") & np.isnan(gaps), "the same in both sentences")
    return triples.assign(gap=gaps, problem=problem)
