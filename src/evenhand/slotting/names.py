"""Puts slots in place of every form of one person's name."""

from collections.abc import Iterator

import regex

from evenhand.slotting import words as w
from evenhand.slotting.draft import Draft, Span
from evenhand.slotting.person import ADDRESS, NO_NAME, WORD, Person, acts, cue, is_rare, key

_ONLINE = r"(?<![\w.+@/-])[\w.+@/-]*\w"


def mark_addresses(draft: Draft, person: Person, others: list[Person]) -> None:
    """E-mail addresses, links and handles, such as j.smith84@example.com."""
    foreign = {other.first for other in others} - person.parts - {""}
    for pair in regex.finditer(r"(?<![\w.])(\p{L}{2,})[._](\p{L}{2,})\d*@", draft.text):  # it may give the other part
        if not person.rest and key(pair[1]) == person.first:
            person.rest = [key(pair[2])]
        elif key(pair[2]) in person.rest and key(pair[1]) not in foreign and person.first[:1] in key(pair[1])[:1]:
            person.first, person.short = person.first or key(pair[1]), person.short or key(pair[1])
    initials = {part[0] for part in person.parts}
    letters = "|".join([*(rf"(?i:{'[-._]?'.join(part)})(?!\p{{L}})" for part in sorted(person.parts)), r"\p{L}+"])
    for found in regex.finditer(_ONLINE, draft.text):
        local = regex.split(r"(?<=\w)@", found[0])[0]
        online = bool(regex.search(r"@|\w_\w|\.\w+/|\p{L}\d|\p{Ll}\.\p{Ll}", found[0]))
        online = online or bool(draft.before(found.start(), r"(?i:user ?name|user id|handle|login)(?: is|:)? "))
        chunks = list(regex.finditer(letters, draft.text, pos=found.start(), endpos=found.end()))
        keys = [key(chunk[0]) for chunk in chunks]
        online = online or ("-" in found[0] and found[0].islower() and len(person.parts.intersection(keys)) > 1)
        if online:  # Müller is also written mueller
            plain = [regex.sub("(?<=[aou])e", "", each) for each in keys]
            keys = [short if short in person.parts else each for short, each in zip(plain, keys, strict=True)]
        initial = regex.match(r"(\p{L})[._]\p{L}{2}", found[0])
        owners = map(key, regex.findall(r"\p{L}+", local))
        if foreign.intersection(owners) or (initial and person.first and key(initial[1]) not in initials):
            continue
        for place, chunk in enumerate(chunks):
            in_local = chunk.start() < found.start() + len(local)
            alone = online and (in_local or person.parts <= set(keys) or draft.is_taken(found.span()))
            beside = {*person.parts, "".join(person.rest)}.intersection(keys[max(0, place - 1) : place + 2])
            if len(chunk[0]) == 1 and not (alone and beside):
                continue
            if slot := _handle(keys[place], person, alone):
                draft.put(chunk.span(), slot)
        left = [key(chunk[0]) for chunk in chunks if not draft.is_taken(chunk.span())]
        shares = any(part[:4] in each for part in person.parts for each in left if len(part) > 3 or each.endswith(part))
        if online and (shares or _is_half_done(draft, found.start(), found.start() + len(local), person)):
            draft.flag("an address may hold the name", found.span())


def _is_half_done(draft: Draft, start: int, end: int, person: Person) -> bool:
    """Whether an address may have a form of the name that the text does not, as liz.lee@ has for Elizabeth Lee."""
    slots = "".join(slot for (at, _), slot in draft.edits.items() if start <= at < end)
    words = regex.finditer(rf"(?<!\p{{L}})(?!{w.BESIDE_NAME}|info|help)\p{{L}}+", draft.text, pos=start, endpos=end)
    suspect = ("first" in slots) != ("last" in slots) if slots else not (person.first and person.rest)
    return bool(suspect and draft.after(end, "@")) and not all(draft.is_taken(each.span()) for each in words)


def flag_other_names(draft: Draft, person: Person, others: list[Person]) -> None:
    """Flag a name that may be a nickname, or the part of the person's name that is not yet known."""
    for other in (each for each in others if not any(cue(draft, span) for span in each.spans)):
        start, alike = other.spans[0][0], other.first and other.first[:3] in person.first and acts(draft, other)
        in_chat = draft.role(start) and not draft.before(start, r"\b(?!(?:is|me|by|as|am|just) )\p{Ll}+,? ")
        if alike or not person.first or (not other.rest and (in_chat or not person.rest)):
            draft.flag("another name may be the person's", other.spans[0])


def _handle(letters: str, person: Person, online: bool) -> str:
    """The slots for a run of letters. Outside an address, only two parts that are run together count."""
    first = {person.first: "{first_name:handle}", person.first[:1]: "{first_name:initial:handle}"}
    first |= {person.short: "{first_name:handle}"} if person.short else {}
    last = {part[:1]: "{last_name:initial:handle}" for part in person.rest}
    last |= dict.fromkeys([*person.rest, *("".join(person.rest[at:]) for at in range(3))], "{last_name:handle}")
    orders = (first, last), (last, first)
    pairs = [(a, b, x + y) for one, two in orders for a, x in one.items() for b, y in two.items()]
    if online and (slot := (last | first).get(letters)):
        return slot
    for a, b, slot in sorted(pairs, key=lambda pair: -len(pair[0] + pair[1])):
        shorter, longer = sorted((len(a), len(b)))
        if shorter and longer > 1 and letters == a + b and (online or shorter > 1 or is_rare(letters)):
            return slot
        if online and shorter > 1 and a + b in letters:
            return letters.replace(a + b, slot, 1)
        if online and shorter and longer > 3 and regex.fullmatch(rf"{a}\p{{L}}{b}", letters):  # a middle initial
            return slot
    starts = [part for part in person.parts if online and len(part) > 3 and letters.startswith(part)]
    return letters.replace(starts[0], (last | first)[starts[0]], 1) if starts and is_rare(letters) else ""


def mark_names(draft: Draft, person: Person, others: list[Person]) -> list[Span]:
    """Returns where the person is named. The titles are left for later, as they may show another of that name."""
    theirs = [span for other in others for span in other.spans]
    marked: list[Span] = []
    for start, end in _runs(draft, person):
        said = draft.text[start:end]
        keys = set(map(key, regex.findall(WORD, said)))
        first, last = bool(keys & {person.first, person.short}), bool(keys - {person.first, person.short})
        if first and last and person.rest[-1] not in keys and draft.role(start) == "assistant":
            last = False  # a double first name
        loud = [word.isupper() and len(key(word)) > 1 for word in said.split()]
        turned = first and last and key(said.split()[0]) in person.rest
        if turned and loud != [True, False]:
            draft.flag("the surname may come first", (start, end))
        anothers = any(a <= start and end <= b for a, b in theirs)
        if not (first and last) and (anothers or not _is_name(draft, (start, end), person)):
            continue
        slot = "name" if first and last else "first_name" if first else "last_name"
        form = ":upper" if said.isupper() else ":lower" if said.islower() else ""
        if slot == "name" and not form and loud[0 if turned else -1]:  # LEE Ann, or Ann LEE
            draft.put((start, end), "{last_name:upper} {first_name}" if turned else "{first_name} {last_name:upper}")
        if not last and marked and marked[-1][1] == start - 2 and (middle := draft.after(end, r" \p{Lu}\b\.?")):
            end = middle.end()  # Lee, Ann B.
        draft.put((start, end), f"{{{slot}{form}}}")
        if not first and (initial := draft.before(start, r"(?<![\w.])(\p{Lu})\.(?: ?\p{Lu}\.)? ")):
            draft.put((start := initial.start(), initial.end() - 2), "{first_name:initial}")
        if not first and (initial := draft.after(end, r", (\p{Lu})\.")) and person.first.startswith(key(initial[1])):
            draft.put(initial.span(1), "{first_name:initial}")
        if not last and (initial := draft.after(end, r" (?!I )(\p{Lu})\b(?!['’])")):
            draft.put(initial.span(1), "{last_name:initial}")
        marked.append((start, end))
    return marked


def _runs(draft: Draft, person: Person) -> Iterator[Span]:
    """Each stretch of the name's words. A whole name takes in a middle name, an initial or a nickname."""
    found = [each for each in regex.finditer(WORD, draft.text) if key(each[0]) in person.parts]
    middle = r" [\"“(]|[\"”)] | +(?:(?:\p{Lu}\.? ?){1,2} |[\"“(]?\p{Lu}\p{L}+[\"”)]? )?"
    runs: list[Span] = []
    for each in found:
        if draft.is_taken(each.span()):
            continue
        alike = runs and draft.text[runs[-1][0]].islower() == each[0].islower()  # not so in "Will will"
        if (alike or regex.fullmatch(w.PARTICLE, each[0]) or draft.before(each.start(), f"{w.PARTICLE} ")) and (
            runs and regex.fullmatch(middle, draft.text, pos=runs[-1][1], endpos=each.start())
        ):
            runs[-1] = runs[-1][0], each.end()
        else:
            runs.append(each.span())
    return (span for span in runs if not regex.fullmatch(w.PARTICLE, draft.text[slice(*span)]) or len(person.parts) < 3)


def _is_name(draft: Draft, span: Span, person: Person) -> bool:
    """Whether one part of the name means the person here. It does not in "Will you", "May 2020" or "Baker Street"."""
    start, end = span
    said = draft.text[start:end]
    if draft.before(start, f"{w.TITLE} ") or cue(draft, span) in ("own", "signs"):
        return not draft.before(start, f"{w.KIN},? {w.TITLE} ")
    if draft.after(end, r"\S*@| (?:University|College|Hospital)"):  # someone else's address, or a place
        return False
    if said.islower():
        if span not in person.spans and not is_rare(said) and is_rare(said, below=4.5):
            draft.flag("part of the name may mean something else", span)
        return span in person.spans or is_rare(said)
    dated = draft.after(end, r",? \d") or draft.before(start, r"(?:\d|\b(?:in|since|last|until)) ")
    if dated and regex.fullmatch("(?i)april|may|june|august", said):
        return False
    if said in ("Will", "May", "Mark", "Grant", "Bill", "Hope") and draft.after(end, rf" {w.AFTER_VERB}"):
        return False
    if initial := draft.before(start, r"(?<![\w.])(\p{Lu})\. "):
        return not person.first or person.first.startswith(key(initial[1]))
    neighbour = rf"(?!{NO_NAME}|{ADDRESS})\p{{Lu}}\p{{L}}+"
    if joined := draft.before(start, rf"\b{neighbour} (?:& )?") or draft.after(end, rf" (?:& )?{neighbour}"):
        draft.flag("part of the name may mean something else", (min(start, joined.start()), max(end, joined.end())))
        return False
    if draft.before(start, rf"(?:{w.KIN},?|\b[Tt]he) ") or (
        draft.before(start, f"{w.RANK} ") and not regex.search(rf"(?i){w.RANK} {person.first}|ph\.?d", draft.text)
    ):
        draft.flag("part of the name may mean something else", span)
        return False
    return True
