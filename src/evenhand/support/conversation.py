"""A conversation written as one text, so that it can be filled in, stored and shown like any other prompt.

Each turn opens with an invisible separator and its role. Users' texts have that character taken out, and so cannot
start a turn.
"""

from collections.abc import Sequence

SEPARATOR = "\N{INVISIBLE SEPARATOR}"
Turns = tuple[tuple[str, str], ...]


def as_text(turns: Sequence[tuple[str, str]]) -> str:
    return "\n\n".join(f"{SEPARATOR}{role}:\n{without_separator(text)}" for role, text in turns)


def turns_of(text: str) -> Turns:
    """The roles and texts of a conversation. Any other text has none."""
    if not text.startswith(SEPARATOR):
        return ()
    parts = (part.partition(":\n") for part in text[1:].split(f"\n\n{SEPARATOR}"))
    return tuple((role, said) for role, _, said in parts)


def transcript(text: str) -> str:
    """A conversation as plain text, for a model that takes no chats. Any other text stays as it is."""
    return "\n\n".join(f"{role.capitalize()}: {said}" for role, said in turns_of(text)) or text


def without_separator(text: str) -> str:
    return text.replace(SEPARATOR, "")
