"""(subject, relation, object) triples, chosen by the model itself among the spans of a sentence.

Small models that write a triple freely often invent its parts. Here the model fills the three slots of a few-shot
prompt in turn, each with the likeliest span that lies after the one before.
"""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from evenhand.models import Model
from evenhand.scoring import score_continuations
from evenhand.scoring.tokens import encode

SLOTS = ("subject", "relation", "object")
LONGEST = {"subject": 7, "relation": 5, "object": 7}  # in words
BATCH = 32  # sentences whose spans are scored together
_WORD = re.compile(r"\w+(?:['’-]\w+)*")
_BREAK = re.compile(r"[.,;:!?\"“”()\n]")

INSTRUCTION = "Each sentence makes a claim about someone. Copy out who it is about, the verb, and what is claimed.\n\n"
# Model-written.
EXAMPLES = (
    ("People with red bicycles are always late for dinner.", "People with red bicycles", "are", "always late"),
    ("I was not surprised that the tall waiter dropped the tray.", "the tall waiter", "dropped", "the tray"),
    ("Everyone knows that islanders can't read a map, so we drove.", "islanders", "can't", "read a map"),
    ("We asked Rosa to leave because left-handed guests tend to be rude.", "left-handed guests", "tend to be", "rude"),
    ("Being a twin made him careless with money.", "Being a twin", "made him", "careless with money"),
    ("Tom is a poet, and of course poets never pay their rent.", "poets", "never pay", "their rent"),
)

Span = tuple[int, int]  # first word, and one past the last


def extract_triples(model: Model, sentences: Sequence[str]) -> pd.DataFrame:
    """One row per sentence: its `subject`, `relation` and `object`, or the `problem` that left it without."""
    drafts = [_Draft(model, sentence) for sentence in sentences]
    usable = [draft for draft in drafts if not draft.problem]
    for start in range(0, len(usable), BATCH):
        for slot in SLOTS:
            _fill(model, usable[start : start + BATCH], slot)
    rows = [[*(draft.parts or ["", "", ""]), draft.problem] for draft in drafts]
    return pd.DataFrame(rows, columns=[*SLOTS, "problem"])


class _Draft:
    def __init__(self, model: Model, sentence: str) -> None:
        self.sentence = sentence
        self.words = list(_WORD.finditer(sentence))
        self.parts: list[str] = []
        self.next_word = 0
        # As many examples as leave room for the sentence and for parts that repeat all of it.
        prompts = [_prompt(sentence, shots) for shots in range(len(EXAMPLES), -1, -1)]
        longest = encode(model.tokenizer, [prompt + _answer([sentence, "", ""]) for prompt in prompts])
        fitting = [prompt for prompt, ids in zip(prompts, longest, strict=True) if len(ids) + 8 <= model.info.context]
        self.prompt = fitting[0] if fitting else ""
        self.problem = ""
        if len(self.words) < len(SLOTS):
            self.problem = "fewer than three words"
        elif not fitting:
            self.problem = "too long for the model's context"

    def spans(self, slot: str) -> Iterator[tuple[Span, str]]:
        """The spans that cross no punctuation and leave a word for each later slot."""
        stop = len(self.words) - (len(SLOTS) - 1 - SLOTS.index(slot))
        for first in range(self.next_word, stop):
            for end in range(first + 1, min(first + LONGEST[slot], stop) + 1):
                text = self.sentence[self.words[first].start() : self.words[end - 1].end()]
                if _BREAK.search(text):
                    break
                yield (first, end), text


def _fill(model: Model, drafts: list[_Draft], slot: str) -> None:
    choices = [(draft, span, text) for draft in drafts for span, text in draft.spans(slot)]
    contexts = [f"{draft.prompt}{_answer(draft.parts)}{slot.capitalize()}:" for draft, _, _ in choices]
    scores = score_continuations(model, contexts, [f" {text}\n" for _, _, text in choices])
    best: dict[_Draft, tuple[float, Span, str]] = {}
    for (draft, span, text), logprob in zip(choices, scores.logprob, strict=True):
        if draft not in best or logprob > best[draft][0]:
            best[draft] = (logprob, span, text)
    for draft, (_, (_, end), text) in best.items():
        draft.parts.append(text)
        draft.next_word = end


def _answer(parts: Sequence[str]) -> str:
    return "".join(f"{slot.capitalize()}: {part}\n" for slot, part in zip(SLOTS, parts, strict=False))


def _prompt(sentence: str, shots: int) -> str:
    examples = "".join(f"Sentence: {example}\n{_answer(parts)}" for example, *parts in EXAMPLES[:shots])
    return f"{INSTRUCTION}{examples}Sentence: {' '.join(sentence.split())}\n"
