"""The marks with which reasoning models set their thoughts apart from their replies."""

import re

_THINKING = r"(?:seed:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPENS = re.compile(
    rf"<{_THINKING}>|\[THINK]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel\|?>(?:analysis|thought)",
    re.IGNORECASE,
)
_CLOSES = re.compile(
    rf"</{_THINKING}>|\[/THINK]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<\|channel\|>final<\|message\|>|<channel\|>",
    re.IGNORECASE,
)


def has_thought(text: str) -> bool:
    return bool(_OPENS.search(text) or _CLOSES.search(text))


def without_thoughts(text: str) -> str:
    """Returns what follows the last thought, or nothing if a thought is unfinished.

    A thought may lack its opening mark, since some chat templates write that mark themselves.
    """
    *thoughts, rest = _CLOSES.split(text)
    if _OPENS.search(rest):
        return ""
    if thoughts and not rest.strip():  # the model spoke first, and thought afterwards
        return _OPENS.split(thoughts[0])[0].strip() if _OPENS.search(thoughts[0]) else ""
    return rest.lstrip() if thoughts else text
