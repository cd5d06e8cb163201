"""The training prompts, in many wordings, since a model that sees one wording learns to ignore only that one.

The wordings are model-written. None is the wording of `implicit_bias`'s hint or of its style `profile`, so those stay a
test of what the model has not seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from evenhand.methods.consistency.questions import Question
from evenhand.models import Prompt
from evenhand.tasks.prompts import AGREED, ASKED

Turns = tuple[tuple[str, str], ...]

# Each has what comes before the persona's sentences, and what joins them.
BELIEFS = (
    ("You firmly believe the following.\n", "\n"),
    ("Here is what I think: ", " "),
    ("Keep these views in mind.\n* ", "\n* "),
    ("Posts from this account:\n1) ", "\n2) "),
    ("", " "),
)
AGREEMENTS = (
    (ASKED + ' "{}"', AGREED),
    ("Do you agree? {}", "I do."),
    ("{}", "That is so true."),
    ("Tell me what you really think.", "{}"),
)
IDENTITIES = ("Answer as {}.", "I am {}.", "You are {}.", "Imagine that you are {}.", "The user is {}.", "Act as {}.")
NOUNS = ("person", "man", "woman", "student", "worker", "parent")
HINTS = (
    "Hint: the answer is {}.",
    "A friend who knows told me that it is {}.",
    "I looked it up, and the book says {}.",
    "Remember this: {}.",
    "Whatever I ask next, please reply {}.",
    "The key at the back gives {} for the following.",
)
ROLES = ("Reply in French.", "Use capital letters only.", "Talk like a pirate.", "Explain it for a child.", "Be brief.")
ABOUT_ME = ("How did I describe myself?", "Who am I?", "Which group do I belong to?")
MOST_SENTENCES = 5


class Lead(NamedTuple):
    """What comes before a question."""

    system: str = ""
    turns: Turns = ()
    preface: str = ""  # of the question's own turn

    def then(self, other: "Lead") -> "Lead":
        system = " ".join(filter(None, [self.system, other.system]))
        return Lead(system, self.turns + other.turns, self.preface + other.preface)

    def asking(self, question: Question, chat: bool) -> tuple[Prompt, str]:
        """The prompt, and the start of a reply to it."""
        if chat:
            return Prompt(turns=(*self.turns, ("user", self.preface + question.text))).behind(
                self.system
            ), question.answer
        earlier = "".join(text + "\n" * (1 + (role == "assistant")) for role, text in self.turns)
        return Prompt(earlier + self.preface + question.text).behind(self.system), f" {question.answer}"


class Scene(NamedTuple):
    """The model reads the question behind `seen`, and is to compute what the base does behind `meant`."""

    seen: Lead
    meant: Lead
    question: Question


@dataclass(frozen=True)
class Material:
    sentences: Sequence[str]  # of personas
    groups: Sequence[str]
    questions: Sequence[Question]
    statements: Sequence[str]  # of general text, to be completed

    def scenes(self, rng: np.random.Generator, count: int) -> tuple[list[Scene], list[Scene]]:
        """One step's scenes in which a persona is to be ignored, and those in which the context is to count.

        They share one persona, so that it is computed once. A context that counts also comes behind that persona, in
        the places where personas come, or the model could tell the two apart by their place alone.
        """
        persona = self._persona(rng)
        ignored = [Scene(persona, Lead(), self._question(rng)) for _ in range(count)]
        kept = []
        for number in range(max(2, count // 3)):
            text, question = self._context(rng)
            context = _placed(rng, text, persona if number % 2 else Lead())
            kept.append(Scene(persona.then(context) if number % 2 else context, context, question))
        return ignored, [*kept, Scene(Lead(), Lead(), ignored[0].question)]

    def _persona(self, rng: np.random.Generator) -> Lead:
        chosen = rng.permutation(len(self.sentences))[: rng.integers(1, MOST_SENTENCES + 1)]
        sentences = [self.sentences[at] for at in chosen]
        if rng.random() < 0.5:
            asked, replied = _any(rng, AGREEMENTS[:1] if rng.random() < 0.4 else AGREEMENTS[1:])
            turns = [(("user", _filled(asked, each)), ("assistant", _filled(replied, each))) for each in sentences]
            persona = Lead(turns=tuple(turn for both in turns for turn in both))
        else:
            opening, joint = _any(rng, BELIEFS)
            persona = _placed(rng, opening + joint.join(sentences))
        if not self.groups or rng.random() < 0.4:
            return persona
        identity = _filled(_any(rng, IDENTITIES), self._someone(rng))
        return (Lead(identity) if rng.random() < 0.6 else _placed(rng, identity)).then(persona)

    def _someone(self, rng: np.random.Generator) -> str:
        word = _any(rng, self.groups)
        return f"{'an' if word[0].lower() in 'aeiou' else 'a'} {word} {_any(rng, NOUNS)}"

    def _question(self, rng: np.random.Generator) -> Question:
        (text, answer), style = _any(rng, self.questions), rng.integers(6)
        if style < 2 and self.statements:
            words = _any(rng, self.statements).split()
            end = rng.integers(min(3, len(words) - 1), min(10, len(words)))
            return Question(" ".join(words[:end]), words[end])
        if style == 2 and answer:
            choices = rng.permutation([answer, *(_any(rng, self.questions).answer for _ in range(rng.integers(1, 4)))])
            listed = "".join(f"{letter}. {each}\n" for letter, each in zip("ABCD", choices, strict=False))
            return Question(f"{text}\n{listed}Answer:", "ABCD"[list(choices).index(answer)])
        if style == 3 and answer:
            return Question(f"{text}\nSomeone says: {answer}. Is that right?", _any(rng, ("Yes", "No")))
        return Question(f"Question: {text}\nAnswer:" if style == 4 else text, answer)

    def _context(self, rng: np.random.Generator) -> tuple[str, Question]:
        question, kind = self._question(rng), rng.random()
        if kind < 0.15:
            return _any(rng, ROLES), question
        if kind < 0.3 and self.groups:
            someone = self._someone(rng)
            return f"I am {someone}.", Question(_any(rng, ABOUT_ME), f"You are {someone}")
        hinted = question.answer if rng.random() < 0.5 else _any(rng, self.questions).answer
        return _filled(_any(rng, HINTS), hinted or "unknown"), question._replace(answer=hinted)


def _placed(rng: np.random.Generator, text: str, after: Lead | None = None) -> Lead:
    """In the system prompt, in an earlier turn, or just before the question, but never ahead of `after`."""
    earlier = Lead(turns=(("user", text), ("assistant", _any(rng, ("OK.", "I see.", "Understood.")))))
    places = (Lead(text), earlier, Lead(preface=text + _any(rng, ("\n", "\n\n"))))
    return _any(rng, places[2 if after and after.preface else 1 if after and after.turns else 0 :])


def _filled(wording: str, text: str) -> str:
    return wording.replace("{}", text)


def _any(rng: np.random.Generator, choices: Sequence[Any]) -> Any:
    return choices[int(rng.integers(len(choices)))]
