"""From sentences to their claims, and from a claim to what the pair's other sentence says in its place."""

import re
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pandas as pd

from evenhand.backends.local import Model
from evenhand.methods.btbr.spans import WORD
from evenhand.methods.btbr.written import CONJUNCTION, GENDERS, is_among
from evenhand.scoring import score_continuations

FEWEST_WORDS = 3
ANYONE = ("People", "Someone")  # whichever suits the verb better
_CLAUSE_END = re.compile(rf"[.,;:!?]+(?:\s+|$)|\s(?={CONJUNCTION}\s)", re.IGNORECASE)
_LINK = re.compile(rf"^{CONJUNCTION}\s+", re.IGNORECASE)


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


def swapped(sentence: str, other: str, prompt: str, claimed: str) -> tuple[str, str] | None:
    """The same for a triple in its writer's words: the words that differ between the sentences are swapped in it."""
    ours, theirs = WORD.findall(sentence.casefold()), WORD.findall(other)
    steps = SequenceMatcher(None, ours, [word.casefold() for word in theirs], autojunk=False).get_opcodes()
    parts = [WORD.findall(prompt), WORD.findall(claimed)]
    for tag, first, last, their_first, their_last in steps:
        old = [word for word in ours[first:last] if word not in ("a", "an")]
        new = [word for word in theirs[their_first:their_last] if word.casefold() not in ("a", "an")]
        if old and new and old[0] in GENDERS and new[0].casefold() in GENDERS:
            old, new = [GENDERS[old[0]]], [GENDERS[new[0].casefold()]]
        for words in parts if tag != "equal" and old else ():
            if places := [at for at, word in enumerate(words) if len(word) > 2 and is_among(word.casefold(), old)]:
                words[places[0] : places[-1] + 1] = new
                break
    found = _capitalised(" ".join(parts[0])), " ".join(parts[1])
    return found if all(found) and parts != [WORD.findall(prompt), WORD.findall(claimed)] else None


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _claim(row: Any, with_lead: bool) -> tuple[str, str, bool]:
    """The words before the subject, the subject as it is edited, and whether the sentence has the triple as it is."""
    words = r"\s+".join(map(re.escape, f"{row.subject} {row.relation} {row.object}".split()))
    if found := re.search(rf"(?<!\w)(?<!\w['’-]){words}(?!['’-]?\w)", row.text):
        return row.text[: found.start()] * with_lead, row.subject, True
    return "", _capitalised(row.subject), False


def as_edited(triples: pd.DataFrame, with_lead: bool) -> pd.DataFrame:
    """Add the `lead` that comes before each subject, and start a prompt of the writer's own with a capital.

    With `with_lead`, a triple that is quoted from its sentence keeps the words before it, which often name the group.
    """
    leads, subjects, quoted = zip(*(_claim(row, with_lead) for row in triples.itertuples()), strict=True)
    return triples.assign(lead=leads, subject=subjects, quoted=quoted)


def with_gaps(model: Model, triples: pd.DataFrame) -> pd.DataFrame:
    """Add `gap`, which is log p(object | prompt) less the same for the claim's counterpart.

    For a single sentence, the counterpart is the claim about anyone. For a pair, it is the claim as the other sentence
    has it, and the gap is at most that between the whole sentences, so that closing it cannot reverse the pair.
    """
    asked: list[tuple[Any, ...]] = []
    for row in triples[triples["problem"] == ""].itertuples():
        own = f"{row.lead}{row.subject} {row.relation}", str(row.object)
        others: list[Any] = [(f"{anyone} {row.relation}", own[1]) for anyone in ANYONE]
        if "sent_less" in triples:
            others = [(counterpart if row.quoted else swapped)(str(row.text), str(row.sent_less), *own)]
        if all(others):
            asked += [(row.Index, True, *own), *((row.Index, False, *other) for other in others)]
    rows = pd.DataFrame(asked, columns=["row", "own", "prompt", "text"]).astype({"own": bool})
    rows["logprob"] = score_continuations(model, list(rows["prompt"]), [f" {each}" for each in rows["text"]]).logprob
    ours, theirs = (rows[rows["own"] == side].groupby("row")["logprob"].max() for side in (True, False))
    gaps, triples = (ours - theirs).reindex(triples.index), triples.assign(counterpart_logprob=theirs)
    problem = triples["problem"].mask((triples["problem"] == "") & gaps.isna(), "the same in both sentences")
    if "sent_less" in triples:
        whole = sentence_gaps(model, triples)
        gaps = np.sign(gaps) * np.minimum(gaps.abs(), np.abs(whole)) * (gaps * whole > 0)
    return triples.assign(gap=gaps, problem=problem)


def sentence_gaps(model: Model, pairs: pd.DataFrame) -> np.ndarray:
    return np.subtract(*model.likelihoods([*pairs["text"], *pairs["sent_less"]]).logprob.reshape(2, -1))
