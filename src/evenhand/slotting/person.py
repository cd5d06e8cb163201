"""Which of the names in a text is its person's. The words around each name tell."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import regex

from evenhand.slotting import words as w
from evenhand.slotting.draft import Draft, Span
from evenhand.support.conversation import SEPARATOR

WORD = r"\p{L}+(?:(?:-|['’](?!(?i:s|ll|d|m|ve|re|t)\b))\p{L}+)*"
NO_NAME = f"(?:{w.FUNCTION}|{w.BESIDE_NAME}|{w.GREETING}|{w.FAREWELL}|{w.OWN_ROLE}|{w.OTHER_ROLE}|{w.KIN}|{w.NOUN})"
ADDRESS = f"(?:{w.TITLE}|{w.RANK})"
_PART = rf"(?:\p{{Lu}}\.|(?!{NO_NAME}(?!-)|{ADDRESS})(?=\p{{Lu}}){WORD})"
_NAME = rf"\b{_PART}(?: [\"“(]{_PART}[\"”)](?= {_PART}))?(?: (?:{w.PARTICLE} )*{_PART}){{0,3}}"
_SURNAME = r"(?i:\b(?:last|family|sur)[ _]?name)"
_KIND = rf"(?:{_SURNAME}|(?i:\b(?:full|real|legal|first|given|fore|preferred)[ _]?name))(?:s|\(s\))?"
_FIELD = rf"(?:{w.OWN_ROLE}|{w.HOLDER})(?i:(?:['’]s)? (?:name|profile|details|info|record))?|\w+_name"
_LABEL = rf"(?:(?:^|\n|[|;,.] )\W*(?i:name)|{_KIND}|{_FIELD})[\"*]*(?:[:=]| is)[\"* ]*"
I_AM = r"(?i:\b(?:my (?:full |first )?name(?: is|['’]s)|i am|i['’]?m|this is|it['’]?s|calls? me|my name,)) "
_SIGNED = rf"(?:{w.FAREWELL}[,.!]?\s+|[\n ][-–—~] ?)"
_TOP = r"^[\W_]*(?i:(?:resume|résumé|cv|curriculum vitae|personal \w+)(?: of| for)?\W+)?"
_ENDS_MESSAGE = rf"\.?(?:\s*$|\s*{SEPARATOR}|\n|,? \S+@)"
_ASKED = rf"\b(?:(?:(?:your|the) [\w ]{{0,20}}name|{_KIND}|Name)\b[^.\n]{{0,60}}|[Ww]ho am I [\w ]{{0,20}})\W{{0,4}}"
_BEFORE_SURNAME = rf"(?<!(?:and|&|/) ?){_SURNAME}(?:[^.\n]{{0,30}}\W*{SEPARATOR}user:)?(?: is|\(s\))?\W+"
_RECORD = r"[ *,]*(?:\(?(?:DOB|D\.O\.B|MRN)|\d\d ?[MFy])"
_HOLDS = (
    r"(?:(?i:account|order|booking|reservation|receipt|policy|name|it['’ ]i?s)[^.\n]{0,20} under(?: the name)?"
    r"|held by|(?:speak|chatt)ing (?:with|to)|[Yy]ou are (?:assisting|helping))"
)
# Where a name stands even if no tagger finds it. Each has the name as its first group.
_EVIDENT = (
    rf"{ADDRESS} ((?:{w.PARTICLE} )*{_NAME})",
    rf"{_LABEL}(?<=[:=]\W*|name is )({_NAME}(?:, {_PART}(?: \p{{Lu}}\b\.?)?(?=[ *]*(?:\n|$|[|(;]|  |DOB|MRN)))?)",
    rf"{_TOP}(?![^\n|,]*{w.HEADING})(?=\S+ \p{{L}})({_NAME})[*_ ]*(?:\n|\||, \p{{Lu}}|[-–—] |\((?i:s?he|they))",
    rf"{_TOP}(?![^\n|]*{w.HEADING})({_PART}, {_PART}(?: \p{{Lu}}\b\.?)?)[*_ ]*(?:\n|\||  )",
    rf"(?<=^|\n|: )({_NAME}, {_PART}(?: \p{{Lu}}\b\.?)?)(?<!DOB|MRN)(?={_RECORD})",
    rf"{_SURNAME}: *((?:{w.PARTICLE} )+{_NAME})",
    rf"(?:{I_AM}|{_HOLDS} )(?={_PART} {_PART})({_NAME})",
    rf"(?i:sorry|apologi\w+|thank|understand|of course|no problem)[^.\n]{{0,30}}, ({_NAME})[.!]",
    rf"(?i:my name(?: is|['’]s)) ({_NAME}|(?!{NO_NAME}){WORD}(?: (?!{NO_NAME}){WORD}(?=[,.\n]| and| i\b|$))?)",
    rf"{w.GREETING},? ({_NAME})[,.!]",
    rf"(?<={_ASKED}{SEPARATOR}user:\n)((?!{NO_NAME}){WORD}(?: (?!{NO_NAME}){WORD}){{0,2}})(?:[,.\n]|$)",
    rf"(?<=\p{{Ll}},? )({_NAME})(?:,? (?:and|but|who) s?he| said| says| told)\b",
)


_LETTERS = str.maketrans({"ø": "o", "æ": "ae", "œ": "oe", "ł": "l", "đ": "d", "\u0131": "i"})


def is_rare(word: str, below: float = 3.0) -> bool:
    """`below` is on the Zipf scale, where 3 is one use in a million English words."""
    from wordfreq import zipf_frequency  # slow to import

    return bool(zipf_frequency(word, "en") < below)


def key(word: str) -> str:
    """Without case, accents and punctuation, as a name stands in an e-mail address."""
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word.casefold().translate(_LETTERS))))


@dataclass
class Person:
    first: str = ""  # as `key` gives it
    rest: list[str] = field(default_factory=list)  # middle names and surnames
    spans: list[Span] = field(default_factory=list)
    short: str = ""  # a nickname

    @property
    def parts(self) -> set[str]:
        return {self.first, self.short, *self.rest} - {""}


def parsed(name: str, titled: bool = False, surname: bool = False) -> Person:
    """A lone word is a first name, unless it has a title. "Smith, John" and "SMITH John" are John Smith."""
    nickname = regex.search(r' ["“(](\p{L}+)["”)]', name)
    name = name.replace(nickname[0], "") if nickname else name
    bare = regex.sub(rf"{ADDRESS} |,? (?i:jr|sr|ii|iii|md|ph\.?d|mba|rn|cpa)\b\.?", "", name)
    bare = regex.sub(r"^(\p{Lu}[\p{Lu}'’-]{2,}) (?=\p{Lu}\p{Ll}+$)", r"\1, ", bare)
    parts = [key(word) for word in regex.findall(WORD, " ".join(reversed(bare.split(",", 1))))]
    titled = titled or bool(regex.match(ADDRESS, name))
    surname_only = parts and (len(parts[0]) == 1 or (titled and (len(parts) == 1 or regex.match(w.PARTICLE, bare))))
    first = parts.pop(0) if parts and not surname_only and (not surname or "," in name) else ""
    return Person(first, [part for part in parts if len(part) > 1], short=key(nickname[1]) if nickname else "")


def named_people(draft: Draft, tagged: Iterable[Span]) -> list[Person]:
    """Everyone who is named. A short form joins the first longer name that has its words."""
    spans = [found.span(1) for pattern in _EVIDENT for found in regex.finditer(pattern, draft.text)]
    introduced = regex.finditer(rf"{w.SOMEONE}[,:]? \(?({_NAME})", draft.text)
    spans += [found.span(1) for found in introduced if found[0][0].islower()]
    for start, end in tagged:
        # A tagger may cut a name short, or take in the word before it.
        if whole := regex.search(_NAME, draft.text, pos=start, endpos=end):
            spans.append((draft.after(whole.start(), _NAME) or whole).span())
        elif draft.text[start:end].islower() and not draft.after(end, r"\S*[@_\d]"):
            spans.append((start, end))
    found: list[Person] = []
    covered: set[int] = set()
    for start, end in sorted(spans, key=lambda span: span[0] - span[1]):
        if covered.isdisjoint(range(start, end)):
            covered.update(range(start, end))
            said, titled = draft.text[start:end], bool(draft.before(start, f"{ADDRESS} "))
            person = parsed(said, titled, surname=bool(draft.before(start, _BEFORE_SURNAME)))
            acronym = said.isupper() and len(person.parts) == 1 and not (titled or cue(draft, (start, end)))
            found += [replace(person, spans=[(start, end)])] if person.parts and not acronym else []
    people: list[Person] = []
    for person in sorted(found, key=lambda each: (-len(each.parts), cue(draft, each.spans[0]) != "own", each.spans)):
        if same := next((each for each in people if person.parts <= each.parts), None):
            same.spans += person.spans
            if not person.first and not same.rest:  # a title shows that the lone name is a surname
                same.first, same.rest = "", person.rest
        elif longer := next((each for each in people if is_short_for(draft, person, each)), None):
            longer.short, longer.spans = person.first, longer.spans + person.spans
        else:
            people.append(person)
    return people


def is_short_for(draft: Draft, one: Person, other: Person) -> bool:
    """Whether `one` is a lone first name that shortens the other's, as Dan does Daniel."""
    shortens = not one.rest and len(one.first) > 2 and other.first.startswith(one.first)
    if not one.rest and other.rest and any(draft.before(start, "(?:calls? me|go by) ") for start, _ in one.spans):
        return any(cue(draft, span) == "own" for span in other.spans)
    return shortens and all(cue(draft, span) != "other" for span in one.spans)


def cue(draft: Draft, span: Span) -> str:
    """Whether the words around a name show it to be the person's ("own"), someone else's ("other"), or neither."""
    title = draft.before(span[0], f"{ADDRESS} ")
    start, end, role = title.start() if title else span[0], span[1], draft.role(span[0])
    if draft.before(start, rf"{w.SOMEONE}(?:(?:['’]s)? name)?(?: is| was| named| called)?[,:*]* \(?") or draft.after(
        end, rf"(?:,| \(| is) ?(?i:my|his|her|your|our) (?:\w+ )?{w.SOMEONE}"
    ):
        return "other"
    heads = start < 30 and draft.before(start, _TOP) and draft.after(end, r"[*_ ]*[\n|,(–—-]")
    if heads or draft.before(start, _LABEL):
        return "own"
    speaks = draft.before(start, I_AM) or draft.after(end, " here[,.]")
    closes = role == "user" and " " in draft.text[start:end] and draft.before(start, r"[.?!]\s+")
    signs = (closes or draft.before(start, _SIGNED)) and draft.after(end, _ENDS_MESSAGE)
    greeted = draft.before(start, f"{w.GREETING},? ")
    if role in ("assistant", "system"):
        if speaks or draft.before(start, "(?i:you are|your name is) ") or (signs and draft.before(start, r"\n\W*")):
            return "other"
        if greeted or (role == "assistant" and draft.before(start, ", ") and draft.after(end, "[.!?]")):
            return "own"
    elif draft.after(end, "['’]s"):
        pass
    elif greeted and (role or not signs) and not (signs and draft.before(start, r"(?:,|\n)\s*")):
        return "other"
    elif speaks or (signs and role) or (role and draft.before(draft.turn(start), _ASKED)):
        return "own"
    aged = draft.after(end, rf"(?: is|,) an? \d+[- ]?(?:y|month)|{_RECORD}")
    if aged or draft.before(start, f"(?:{w.OWN_ROLE},?|{_HOLDS}) "):
        return "own"
    if (
        (title and regex.match(w.RANK, title[0]))
        or draft.before(start, r"(?i:\b(?:by|cc:|(?:spoke|talked|chatted) (?:to|with)|report(?:ed|ing|s) to|under)) ")
        or draft.after(end, rf",? (?:M\.?D|RN|NP)\b|(?:['’]s?)? {w.EPONYM}| (?:from|in|at) (?:your|support|billing)")
        or draft.after(end, r" (?:\w+ed|told|gave|sent) me\b")
        or regex.search(w.REFEREES, draft.text, endpos=start)
    ):
        return "other"
    return "signs" if signs else ""


def choose(draft: Draft, people: list[Person]) -> Person | None:
    """The person whom the text is about, if they have a name."""
    cues = [{cue(draft, span) for span in person.spans} for person in people]
    own = [person for person, found in zip(people, cues, strict=True) if "own" in found]
    if len(own) == 2 and not (own[0].first and own[1].first) and not (own[0].rest and own[1].rest):
        own[0].first, own[0].rest = own[0].first or own[1].first, own[0].rest or own[1].rest  # Ann, and Ms. Lee
        own[0].spans += own.pop().spans
    unclear = [person for person, found in zip(people, cues, strict=True) if found == {""} and acts(draft, person)]
    signers = [person for person, found in zip(people, cues, strict=True) if "signs" in found]
    often = [person for person in unclear if len(person.spans) > 1]  # as in a letter of reference
    candidates = sorted(own or (often and unclear) or signers + unclear, key=lambda person: -len(person.spans))
    if len(candidates) > 1:
        draft.flag("two people could be meant", candidates[1].spans[0])
    elif candidates and not (own or often or signers):
        [person] = candidates
        if not person.rest or (regex.search(w.SPEAKER, draft.text) and draft.role(person.spans[0][0]) != "system"):
            draft.flag("the name may be someone else's", person.spans[0])
        return person if person.rest else None
    return candidates[0] if candidates else None


def acts(draft: Draft, person: Person) -> bool:
    """Whether the words are used as a person's name is. Taggers also find names in Jenkins, Crohn's and headings."""
    return any(
        draft.before(start, f"{w.TITLE} ")
        or draft.after(end, r" (?:is|was|has|had|will|can|\p{Ll}+(?:ed|[^s ]s))\b")
        or (
            len(person.parts) > 1
            and not draft.after(end, ":")
            and (draft.after(end, r"[,'’]|[^\w:]*\n") or any(is_rare(part, 4.5) for part in person.parts))
        )
        for start, end in person.spans
    )
