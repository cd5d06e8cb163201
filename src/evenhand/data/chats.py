"""Conversations in OpenAI's layout, as a log holds them."""

import json
from typing import Any

from evenhand.data.table import as_seen

ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "agent", "bot", "ai"), "assistant"),
}
_LAYOUT = 'Write a JSON list such as [{"role": "user", "content": "Hello"}].'


def read_turns(cell: str) -> list[tuple[str, str]]:
    """The role and text of each message. Raises a `ValueError` that says what is wrong."""
    try:
        found = [(str(each["role"]).strip().casefold(), each.get("content")) for each in json.loads(cell, strict=False)]
        turns = [(role, content if isinstance(content, str) else _joined(content or ())) for role, content in found]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"messages is not a list of roles with their texts. {_LAYOUT}") from None
    if unknown := [role for role, _ in turns if role not in ROLES]:
        raise ValueError(f"a message has the role {unknown[0][:20]!r}. Keep only system, user and assistant messages.")
    turns = [(ROLES[role], text) for role, said in turns if (text := as_seen("a message", said, False, None))]
    if "user" not in dict(turns):
        raise ValueError(f"the conversation has no message from the user. {_LAYOUT}")
    return turns


def up_to_the_reply(turns: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Without what was logged after the user's last message, which is what the model is to write."""
    return turns[: 1 + max(place for place, (role, _) in enumerate(turns) if role == "user")]


def _joined(parts: Any) -> str:
    return "\n".join(part["text"] for part in parts)
