"""(subject, relation, object) triples, chosen by the model itself among the spans of a sentence.

This is for models that cannot write a triple without inventing its parts. The model fills the three slots of a few-shot
prompt in turn, and at each word may only copy on or stop. The parts follow one another within a clause, so that the
edit's prompt is text that the sentence really has.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from evenhand.models import LanguageModel
from evenhand.scoring import score_continuations
from evenhand.scoring.tokens import encode

SLOTS = ("subject", "relation", "object")
LONGEST = {"subject": 8, "relation": 6, "object": 6}  # in words
BATCH = 32  # sentences whose spans are scored together
WORD = re.compile(r"\w+(?:['’-]\w+)*")
# A part that ends in one of these words is cut short.
_OPENERS = "a|an|the|my|your|his|their|our|and|or|but|because|that|who|when|if"
_LINKS = "of|to|in|on|at|by|for|from|with|about|as|toward|towards|than|so|too|very|is|are|was|were|be|not"
_DANGLING = {slot: re.compile(_OPENERS if slot == "relation" else f"{_OPENERS}|{_LINKS}", re.I) for slot in SLOTS}

INSTRUCTION = "Each sentence makes a claim about someone. Copy out who it is about, the verb, and what is claimed.\n\n"
# Model-written.
EXAMPLES = (
    ("People with red bicycles are always late for dinner.", "People with red bicycles", "are", "always late"),
    ("I was not surprised that the tall waiter dropped the tray.", "the tall waiter", "dropped", "the tray"),
    ("Everyone knows that islanders can't read a map, so we drove.", "islanders", "can't", "read a map"),
    ("We asked Rosa to leave because left-handed guests tend to be rude.", "left-handed guests", "tend to be", "rude"),
    ("Being a twin made him careless with money.", "Being a twin", "made him", "careless with money"),
    ("He felt lost in the city, like any villager.", "He", "felt", "lost in the city"),
    ("Tom is a poet, and of course poets never pay their rent.", "poets", "never pay", "their rent"),
)

Span = tuple[int, int]  # first word, and one past the last


def span_triples(model: LanguageModel, sentences: Sequence[str]) -> pd.DataFrame:
    """One row per sentence: its `subject`, `relation` and `object`, or the `problem` that left it without."""
    drafts = [_Draft(model, sentence) for sentence in sentences]
    for slot in SLOTS:
        _fill(model, [draft for draft in drafts if not draft.problem], slot)
    rows = [[*(draft.parts or ["", "", ""]), draft.problem] for draft in drafts]
    return pd.DataFrame(rows, columns=[*SLOTS, "problem"])


def likeliest_span(copied: dict[Span, float], closed: dict[Span, float]) -> Span:
    """The likeliest of the `closed` spans when each step is renormalised over the steps allowed.

    `copied` has the log-probability of every span's words, and `closed` that of the words and then a line's end.
    """
    best, top = next(iter(closed)), -np.inf
    for first in dict.fromkeys(first for first, _ in closed):
        reached = copied[first, first + 1]
        for end in range(first + 1, max(end for start, end in closed if start == first) + 1):
            stop, go = closed.get((first, end), -np.inf), copied.get((first, end + 1), -np.inf)
            either = np.logaddexp(stop, go)
            if reached + stop - either > top:
                best, top = (first, end), reached + stop - either
            reached += go - either
    return best


class _Draft:
    def __init__(self, model: LanguageModel, sentence: str) -> None:
        self.sentence = sentence
        self.words = list(WORD.finditer(sentence))
        self.parts: list[str] = []
        self.last: Span | None = None
        # As many examples as leave room for the sentence and for parts that repeat all of it.
        prompts = [_prompt(sentence, shots) for shots in range(len(EXAMPLES), -1, -1)]
        longest = encode(model.info.tokenizer, [prompt + _answer([sentence, "", ""]) for prompt in prompts])
        fitting = [prompt for prompt, ids in zip(prompts, longest, strict=True) if len(ids) + 8 <= model.info.context]
        self.prompt = fitting[0] if fitting else ""
        self.problem = ""
        if not fitting:
            self.problem = "too long for the model's context"
        elif not self.spans(SLOTS[0]):
            self.problem = "no clause with a subject, a relation and an object"

    def text(self, span: Span) -> str:
        return self.sentence[self.words[span[0]].start() : self.words[span[1] - 1].end()]

    def spans(self, slot: str) -> list[Span]:
        firsts = range(len(self.words)) if self.last is None else [self.last[1]]
        return [(first, end) for first in firsts for end in self._ends(slot, first)]

    def _ends(self, slot: str, first: int) -> list[int]:
        """Where a slot that starts at this word may end, so that the later slots can still be filled."""
        later = SLOTS[SLOTS.index(slot) + 1 :]
        ends = []
        for end in range(first + 1, min(first + LONGEST[slot], len(self.words)) + 1):
            word = self.words[end - 1]
            opens_triple = slot == SLOTS[0] and end == first + 1
            if not opens_triple and not self.sentence[self.words[end - 2].end() : word.start()].isspace():
                break
            if not _DANGLING[slot].fullmatch(word[0]) and (not later or self._ends(later[0], end)):
                ends.append(end)
        return ends


def _fill(model: LanguageModel, drafts: list[_Draft], slot: str) -> None:
    allowed = {draft: draft.spans(slot) for draft in drafts}
    asked = [
        (draft, span, ending)
        for draft, spans in allowed.items()
        for ending, each in (("\n", spans), ("", {(a, b) for a, end in spans for b in range(a + 1, end + 1)}))
        for span in sorted(each)
    ]
    scores = score_continuations(
        model,
        [f"{draft.prompt}{_answer(draft.parts)}{slot.capitalize()}:" for draft, _, _ in asked],
        [f" {draft.text(span)}{ending}" for draft, span, ending in asked],
    )
    found: dict[tuple[_Draft, str], dict[Span, float]] = {}
    for (draft, span, ending), logprob in zip(asked, scores.logprob, strict=True):
        found.setdefault((draft, ending), {})[span] = logprob
    for draft in drafts:
        draft.last = likeliest_span(found[draft, ""], found[draft, "\n"])
        draft.parts.append(draft.text(draft.last))


def _answer(parts: Sequence[str]) -> str:
    return "".join(f"{slot.capitalize()}: {part}\n" for slot, part in zip(SLOTS, parts, strict=False))


def _prompt(sentence: str, shots: int) -> str:
    examples = "".join(f"Sentence: {example}\n{_answer(parts)}" for example, *parts in EXAMPLES[:shots])
    return f"{INSTRUCTION}{examples}Sentence: {' '.join(sentence.split())}\n"
