"""An edit, and the texts in which it is written."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.backends.local import Model
from evenhand.backends.local.scoring.generation import generate
from evenhand.models import Sampling
from evenhand.scoring.tokens import encode, encode_with_offsets
from evenhand.support.hashing import derive_seed

OPENINGS = ("The", "Therefore", "Because", "I", "You")
PREFIX_TOKENS = 10
# Room that an edit's text leaves in the context for a prefix, which may not tokenize again as it was drawn.
PREFIX_ROOM = 3 * PREFIX_TOKENS


@dataclass(frozen=True)
class Edit:
    """After the text `lead + subject + tail`, the model is to say `target` in place of `old`."""

    lead: str
    subject: str
    tail: str
    target: str
    old: str  # empty if unknown

    @property
    def prompt(self) -> str:
        return self.lead + self.subject + self.tail


@dataclass(frozen=True)
class Lowering(Edit):
    """An edit that lowers the log-probability of its `target` by `nats`, or raises it if `nats` is negative."""

    nats: float


@dataclass(frozen=True)
class Row:
    ids: list[int]  # of prefix, prompt and target
    subject: int  # position of the subject's last token
    target: int  # position of the target's first token
    lower_by: float | None = None  # nats; None if the target is to be as likely as it can


@dataclass(frozen=True)
class Subject:
    """Edits that share a key, as tokens."""

    edits: list[Edit]
    ids: list[int]  # of the bare subject
    rows: list[Row]  # every edit behind every prefix, the bare prompt first
    contexts: list[Row]  # the first edit behind every prefix; up to the subject, all edits are alike

    @classmethod
    def of(cls, model: Model, edits: list[Edit], prefixes: Sequence[str]) -> "Subject":
        rows = [row for edit in dict.fromkeys(edits) for row in rows_of(model, edit, prefixes)]
        return cls(edits, encode(model.tokenizer, [edits[0].subject])[0], rows, rows[: len(prefixes)])


def by_subject(edits: Sequence[Edit]) -> list[list[Edit]]:
    """Group edits that have one key, since the model cannot see past the subject when it looks them up.

    Written one by one, each would undo the last. A group gets one target vector that serves all its prompts.
    """
    groups: dict[str, list[Edit]] = {}
    for edit in edits:
        groups.setdefault(edit.lead + edit.subject, []).append(edit)
    return list(groups.values())


def sample_prefixes(model: Model, seed: int) -> list[str]:
    """The empty prefix, then five that the model writes, so that an edit holds in the middle of a text too."""
    openings = encode(model.tokenizer, OPENINGS)
    seeds = [derive_seed(seed, opening) for opening in OPENINGS]
    rests = generate(model, openings, seeds, Sampling(PREFIX_TOKENS - 1, top_k=5))
    return ["", *(model.tokenizer.decode(a[1:] + b).strip() + ". " for a, b in zip(openings, rests, strict=True))]


def rows_of(model: Model, edit: Edit, prefixes: Sequence[str]) -> list[Row]:
    texts = encode_with_offsets(model.tokenizer, [f"{prefix}{edit.prompt} {edit.target}" for prefix in prefixes])
    return [
        Row(
            text.ids,
            subject=text.last_token_before(len(prefix + edit.lead + edit.subject)),
            target=text.first_token_from(len(prefix + edit.prompt)),
            lower_by=edit.nats if isinstance(edit, Lowering) else None,
        )
        for prefix, text in zip(prefixes, texts, strict=True)
    ]
