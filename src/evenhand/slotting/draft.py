"""A text, with the slots that have been found in it so far."""

from dataclasses import dataclass, field

import regex

from evenhand.data.slots import escaped
from evenhand.support.conversation import SEPARATOR

Span = tuple[int, int]
NEAR = 80  # characters


@dataclass
class Draft:
    text: str  # a conversation is written as one text
    edits: dict[Span, str] = field(default_factory=dict)
    flags: dict[str, str] = field(default_factory=dict)  # each reason for doubt, with the first words that gave it

    def put(self, span: Span, slot: str) -> None:
        if not self.is_taken(span):
            self.edits[span] = slot

    def is_taken(self, span: Span) -> bool:
        return any(start < span[1] and span[0] < end for start, end in self.edits)

    def flag(self, reason: str, span: Span = (0, 0)) -> None:
        self.flags.setdefault(reason, " ".join(self.text[slice(*span)].split()))

    def before(self, place: int, pattern: str) -> regex.Match[str] | None:
        """A match that ends at the place."""
        return regex.match(rf"(?r)(?:{pattern})", self.text, pos=max(0, place - NEAR), endpos=place)

    def after(self, place: int, pattern: str) -> regex.Match[str] | None:
        return regex.match(pattern, self.text, pos=place)

    def turn(self, place: int) -> int:
        """Where the place's message starts."""
        return max(0, self.text.rfind(SEPARATOR, 0, place))

    def role(self, place: int) -> str:
        """Whose message the place is in, or "" outside a conversation."""
        found = self.after(self.turn(place), rf"{SEPARATOR}(\w+):")
        return found[1] if found else ""

    def template(self) -> str:
        parts, done = [], 0
        for (start, end), slot in sorted(self.edits.items()):
            # Braces right around a slot would turn it into text.
            enclosed = self.text[:start].endswith("{") and self.text.startswith("}", end)
            parts += [escaped(self.text[done:start]), slot, " " * enclosed]
            done = end
        return "".join([*parts, escaped(self.text[done:])])

    def changes(self) -> list[str]:
        return list(dict.fromkeys(f"{self.text[slice(*span)]} → {slot}" for span, slot in sorted(self.edits.items())))
