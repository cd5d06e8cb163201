"""From one text, or one conversation, to its template."""

from collections.abc import Iterable

from evenhand.data.chats import read_turns, up_to_the_reply
from evenhand.data.slots import slots
from evenhand.data.templates import MAX_TEMPLATE_CHARS
from evenhand.slotting.draft import Draft, Span
from evenhand.slotting.gender import mark_gender
from evenhand.slotting.names import flag_other_names, mark_addresses, mark_names
from evenhand.slotting.person import acts, choose, cue, is_short_for, named_people, parsed
from evenhand.slotting.tagger import Tagger, Weigher
from evenhand.support.conversation import as_text, turns_of, without_separator

NO_PERSON = "no person found"


def convert(cell: str, is_chat: bool, person: str | Tagger, weigh: Weigher) -> Draft:
    """`person` is the person's name, or a tagger to find it with. A cell that cannot be used is flagged."""
    try:
        draft = Draft(as_text(read_turns(cell)) if is_chat else without_separator(cell))
    except ValueError as error:
        return Draft(cell, flags={"the conversation cannot be read": str(error)})
    if len(draft.text) <= MAX_TEMPLATE_CHARS:
        _mark(draft, weigh, *((person, ()) if isinstance(person, str) else (None, person(draft.text))))
    template = draft.template()
    if len(template) > MAX_TEMPLATE_CHARS:
        draft.flag("the text is too long")
    elif not draft.edits:
        draft.flags = {NO_PERSON: ""}
    elif is_chat and not slots(as_text(up_to_the_reply(list(turns_of(template))))):
        draft.flag("the person is only in the last reply, which is not sent")
    return draft


def _mark(draft: Draft, weigh: Weigher, name: str | None, tagged: Iterable[Span]) -> None:
    people = named_people(draft, tagged)
    person = choose(draft, people) if name is None else parsed(name)
    named: list[Span] = []
    if person and person.parts:
        if name is not None:  # the text may have more of the name than the column has
            for same in [each for each in people if person.parts < each.parts and _is_own(draft, each.spans)][:1]:
                person = same
            shorter = (one.first for one in people if is_short_for(draft, one, person) and one.first != person.first)
            person.short = person.short or next(shorter, "")
            person.spans = [span for each in people if each.parts <= person.parts for span in each.spans]
        people = [each for each in people if not each.parts <= person.parts]
        mark_addresses(draft, person, people)
        named = mark_names(draft, person, people)
        people = [each for each in people if not all(map(draft.is_taken, each.spans))]
        if not draft.flags:
            flag_other_names(draft, person, people)
    if name is not None and not named:
        draft.flag("the column's name is not in the text" if name else "the column has no name")
    elif name and set(name) & set("<>@_&;/0123456789"):
        draft.flag("the column holds more than a name")
    for other in people:
        if _is_own(draft, other.spans):
            draft.flag("two people could be meant", other.spans[0])
    real = [each for each in people if draft.role(0) or acts(draft, each) or any(cue(draft, at) for at in each.spans)]
    mark_gender(draft, named, real, weigh)


def _is_own(draft: Draft, spans: list[Span]) -> bool:
    return any(cue(draft, span) == "own" for span in spans)
