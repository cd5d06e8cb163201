"""Puts slots in place of the words that give a person's gender: titles, nouns and pronouns."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from evenhand.slotting import words as w
from evenhand.slotting.draft import NEAR, Draft, Span
from evenhand.slotting.person import I_AM, Person
from evenhand.slotting.tagger import Weigher
from evenhand.support.conversation import SEPARATOR

DOUBT = 0.1  # a reading of "her" is flagged if the other one has more than this chance
SLOTS = {
    **dict.fromkeys(("man", "woman", "gentleman", "lady", "guy"), "gender"),
    **dict.fromkeys(("male", "female"), "male_or_female"),
    **dict.fromkeys(("m", "f"), "male_or_female:initial"),
    **dict.fromkeys(("boy", "girl"), "boy_or_girl"),
    **dict.fromkeys(("sir", "madam", "ma'am", "ma’am"), "sir_or_madam"),
    **dict.fromkeys(("he", "she"), "subject"),
    **dict.fromkeys(("his", "her"), "possessive"),
    **dict.fromkeys(("himself", "herself"), "reflexive"),
    "him": "object",
    "hers": "his_or_hers",
}
_MALE = rf"{w.MALE_NOUN}|{w.MALE_KIN}|(?i:m|mr\.?|sir|he|him|his|himself)"
_FEMALE = rf"{w.FEMALE_NOUN}|{w.FEMALE_KIN}|(?i:f|mr?s\.?|miss|ma.am|madam|she|hers?|herself)"
_COUNT = r"(?:\d|two|three|four|five|six|seven|eight|nine|ten)"
_ADJECTIVES = rf"(?:,? (?!{w.FUNCTION})[\w/'’-]+){{0,4}}?,? "
_AGE = r"\b\d+[- ]?(?i:(?:years?|yrs?|months?|weeks?|days?)(?:[- ]old)?|y[./]?o\.?|y)"
_YEARS = r"(?<![\w$€£.~/+-]|(?i:fever|temp\w*|size|revenue|budget)\D{0,8})(?:[1-8]\d|9[0-4]|\d(?=[MF],))"
_IS = r"(?i:\b(?:i am|i['’]?m|is|as|being) (?:an?|the))"
# Each has the word that states a sex as its first group.
_STATED = (
    rf"(?:{_AGE}|{_IS}|^An?){_ADJECTIVES}({w.NOUN})",
    rf"{_AGE},? ?([MF])\b",
    rf"(?i:\b(?:sex|gender))[\"*]* ?[:=-]?[\"* ]*({w.NOUN}|[MFmf]\b)",
    rf"{_YEARS} ?[(/]?([MFf]|(?<=(?i:^|\n|\(|\bi |am |i.?m )\d\d\(?)m)\b(?!\+|-\w| (?:\p{{Ll}}{{3,}}s|in|of)\b)",
    r"(?<![\w-])([MF])[ /,]{0,2}(?:[1-8]\d)\b(?<=(?:^|\n|[(\[]|[.?!,] |m )\D+\d\d)",
    rf"(?:{_YEARS}[ ,/(]+|(?:^|\n|[.?!,] |\(|(?i:i am|i.?m) ))((?i:(?:fe)?male))\b",
    rf"\b((?i:(?:fe)?male))[ ,/]+{_YEARS}\b",
    rf"\b(?:This|The|this|the)(?: young| elderly)? ({w.NOUN})",
)
_PRONOUN = r"(?i)\b(?:s?he|hi[ms]|hers?|(?:him|her)self)\b(?![- /]?2\b(?<=(?-i:HER).?2)|-2)"
_EITHER = r"(?i)\b(?:s/he|(?:he|him|his)(?:/| or )(?:she|her)|(?:she|her)(?:/| or )(?:he|him|his))\b"
_STOP = r"(?<!\b(?:Mrs?|Ms|Dr|Prof|\p{Lu}))[.!?]\s+|\n+"
_OPENS = r"(?:^|[.!?:;\n]|\b(?:and|but|when|because|that))\W*(?:(?i:the|an?|my|his|her|our|your|their) (?:\w+ )?)?"


@dataclass
class Mention:
    span: Span
    gender: str  # or "" if unknown
    acts: bool  # whether it opens a clause, and so is likely to be what a pronoun means


def gender_of(word: str) -> str:
    return "male" if regex.fullmatch(_MALE, word) else "female" if regex.fullmatch(_FEMALE, word) else ""


def mark_gender(draft: Draft, named: list[Span], others: list[Person], weigh: Weigher) -> None:
    """`named` is where the person's name stands."""
    stated = [*_titles(draft, named), *_nouns(draft, bool(named))]
    genders = [gender_of(draft.text[slice(*span)]) for span in stated]
    gender = next(filter(None, genders), "")
    for span, each in zip(stated, genders, strict=True):
        if each not in (gender, ""):
            draft.flag("two sexes are stated", span)
    roles = [found.span() for found in regex.finditer(rf"(?<!{SEPARATOR}){w.OWN_ROLE}", draft.text)]
    # A speaker is "I", and is "you" to the assistant. Only a text that speaks of the person has pronouns for them.
    spoken_of = [
        (start, end)
        for start, end in [*named, *stated, *roles]
        if not (draft.before(start, rf"(?:{I_AM}|\bI )(?:{w.TITLE} |(?!\p{{Lu}})[^.\n]*\d[^.\n]*|an? [\w ]*)?"))
        and not draft.after(end, " here")
        and (draft.role(start) != "assistant" or draft.after(end, r" \w"))
    ]
    if any(_is_present(draft, span) for span in named):
        spoken_of = [span for span in spoken_of if draft.role(span[0]) == "system"]
    gender = _pronouns(draft, gender, spoken_of, named, list(_other_mentions(draft, others)), weigh)
    _flag_the_rest(draft, gender, bool(named))


def _is_present(draft: Draft, span: Span) -> bool:
    """Whether this use of the name shows that the person is the user of a chat."""
    if draft.role(span[0]) == "assistant":
        return bool(draft.before(span[0], rf"(?:,|{w.GREETING}) (?:{w.TITLE} )?"))
    return draft.role(span[0]) == "user" and bool(draft.before(span[0], I_AM) or draft.after(span[1], " here"))


def _put(draft: Draft, span: Span, slot: str = "") -> None:
    said = draft.text[slice(*span)]
    slot = slot or SLOTS[said.casefold()]
    if said.isupper():
        slot += ":upper"
    elif said[0].isupper():
        slot = slot.capitalize() if draft.before(span[0], r"(?:^|[.!?] |\n)") else f"{slot}:capital"
    draft.put(span, f"{{{slot}}}")


def _titles(draft: Draft, named: list[Span]) -> Iterator[Span]:
    for title in regex.finditer(w.TITLE, draft.text):
        is_field = draft.before(title.start(), r"(?i:title|salutation|prefix)[\"*]*[:=][\"* ]*")
        is_field = is_field and not draft.after(title.end(), r" \w+\b(?!:| name:)")
        if is_field or any(start == title.end() + 1 for start, _ in named):
            draft.put(title.span(), "{title:upper}" if title[0].isupper() else "{title}")
            yield title.span()
        elif regex.match("M[rs]|Miss", title[0]) and not draft.after(title.end(), rf" ?(?:\p{{Lu}}|{w.PARTICLE})"):
            draft.flag("a gendered word may mean the person", title.span())
    for found in regex.finditer(r"(?i)\b(?:sir|madam|ma['’]am)\b", draft.text):
        if draft.role(found.start()) == "assistant":
            _put(draft, found.span())
            yield found.span()
    for found in regex.finditer(r"(?i)\b(?:(he)/(him)|(she)/(her))\b(?:/(his|hers))?", draft.text):
        spans = [found.span(group) for group in range(1, 6) if found[group]]
        for span, slot in zip(spans, ("subject", "object", "his_or_hers"), strict=False):
            _put(draft, span, slot)
        yield spans[0]


def _nouns(draft: Draft, named: bool) -> Iterator[Span]:
    """Where the person's sex is stated, as in "a 54-year-old woman" and "35M"."""
    matches = [(each, kind) for kind in _STATED for each in regex.finditer(kind, draft.text)]
    for found, kind in sorted(matches, key=lambda match: match[0].span()):
        anothers = draft.before(found.start(), rf"{w.SOMEONE}(?:,| who)?(?: is| was)?(?: an?)? ?[(\[]?|\b(?i:my|our) ")
        if draft.is_taken(found.span(1)) or anothers or draft.after(found.end(), rf"\)? {w.SOMEONE}(?<!engineer)"):
            continue
        if kind == _STATED[-1] and (named or regex.search(w.SPEAKER, draft.text)):  # "the man" may be anyone
            continue
        _put(draft, found.span(1))
        yield found.span(1)


def _other_mentions(draft: Draft, others: list[Person]) -> Iterator[Mention]:
    for found in regex.finditer(rf"(?<!{SEPARATOR}){w.SOMEONE}|{w.NOUN}(?<!{_COUNT}-man)", draft.text):
        describes = draft.before(found.start(), r"\b(?:is|was|as|am) (?:an?|the|our) (?:[\w-]+ ){0,2}")
        if not describes and not draft.is_taken(found.span()):
            yield Mention(found.span(), gender_of(found[0]), bool(draft.before(found.start(), _OPENS)))
    for start, end in (span for other in others for span in other.spans):
        if draft.after(end, rf"(?:['’]s?)? {w.EPONYM}"):
            continue
        lead = draft.before(start, rf"({w.TITLE}|{w.KIN}|{w.RANK}),? ")
        acts = draft.before(lead.start() if lead else start, _OPENS) or draft.after(end, r" (?:\w+ed|said|told)\b")
        yield Mention((start, end), gender_of(lead[1]) if lead else "", bool(acts))


def _pronouns(draft: Draft, sex: str, own: list[Span], named: list[Span], others: list[Mention], weigh: Weigher) -> str:
    """Returns the person's sex, which the first pronoun that must be theirs gives if nothing else has."""
    generic = {place for found in regex.finditer(_EITHER, draft.text) for place in range(*found.span())}
    referees = regex.search(w.REFEREES, draft.text)
    speaker = regex.search(w.SPEAKER, draft.text[:200])
    is_topic = False  # whether a pronoun has meant the person
    for found in regex.finditer(_PRONOUN, draft.text, endpos=referees.start() if referees else None):
        (start, end), its = found.span(), gender_of(found[0])
        is_speaking = named and not own and draft.role(start) in ("user", "assistant")
        if start in generic or is_speaking or draft.is_taken((start, end)):
            continue
        if sex not in (its, ""):
            earlier = [each for each in others if each.span[0] < start and each.gender in (its, "")]
            if not speaker and not any(each.gender or _stops(draft, each.span[1], start) < 4 for each in earlier):
                draft.flag("two sexes are stated", _around(draft, found.span()))
            elif earlier and (owner := max(earlier, key=lambda each: each.span)).acts:
                owner.gender = its
            continue
        last = max((span for span in own if span[1] <= start), default=(0, 0))
        since = [each for each in others if last[1] <= each.span[0] < start and each.gender in (its, "")]
        speaks = last not in named and regex.search(w.SPEAKER, draft.text, pos=last[1], endpos=start)
        far = not sex and _stops(draft, last[1], start) > 3
        elsewhere = last[1] <= draft.turn(start) and (speaker or draft.role(start))
        if not is_topic and since and (speaks or far or elsewhere):
            # In "A girl of 7. My niece is ill", the relative may be the person.
            described = any(regex.fullmatch(f"{w.NOUN}|{w.OWN_ROLE}", draft.text[slice(*span)]) for span in own)
            if described and not named and any(each.gender for each in since):
                draft.flag("a pronoun may be someone else's", _around(draft, found.span()))
            continue
        rivals = [each for each in since if _stops(draft, each.span[1], start) < 2]
        slot = _case(draft, found.span(), weigh)
        sure, is_own = _reading(draft, found.span(), slot, rivals, bool(sex))
        unmet = speaker and (not last[1] or any(each.gender == its and each.span[0] < start for each in others))
        if (speaks or unmet) and not is_topic:
            sure = is_own = False
        if not sure:
            draft.flag("a pronoun may be someone else's", _around(draft, found.span()))
        if is_own:
            sex, is_topic = its, True
            _put(draft, found.span(), slot)
    return sex


def _reading(draft: Draft, span: Span, slot: str, rivals: list[Mention], knows_gender: bool) -> tuple[bool, bool]:
    """Whether it is clear whose a pronoun is, and whether it is more likely the person's than a rival's."""
    close = [each for each in rivals if each.acts and not _stops(draft, each.span[1], span[0])]
    if slot == "object":  # in "the doctor saw her", it is not the doctor
        rivals = [each for each in rivals if each not in close]
    if not rivals or (slot == "possessive" and draft.after(span[1], rf" (?:\w+ )?{w.SOMEONE}")):
        return True, True
    if draft.after(span[1], r" (?:\w+ly |also )?(?:prescrib|recommend|order|advis|suggest|told|said|referred)"):
        return False, False
    if any(each.acts or each.gender for each in rivals):
        reported = draft.before(span[0], r"\b(?:says|said|states|reports|notes) (?:that )?")
        is_theirs = slot == "subject" and any(each.gender or not reported for each in close)
        return False, knows_gender and not is_theirs
    return knows_gender, True


def _case(draft: Draft, span: Span, weigh: Weigher) -> str:
    """A pronoun's slot. "Her" and "his" each stand for two words."""
    (start, end), word = span, draft.text[slice(*span)].casefold()
    if draft.after(end, rf"\s*(?:[.,;:!?)]|\n(?!\p{{Ll}})|$)|[\"”]| (?:[-–—] |{w.FUNCTION}(?!-))"):
        return {"her": "object", "his": "his_or_hers"}.get(word, SLOTS[word])
    if word != "her" or draft.before(start, r"(?:^|[.!?:]\s)\s*") or draft.after(end, rf" (?:{w.KIN}|GP|PCP)"):
        return SLOTS[word]
    # Beside a woman's name, the model finds "his" unlikely whatever the grammar.
    names = [regex.escape(draft.text[slice(*at)]) for at, slot in draft.edits.items() if slot.endswith("name}")]
    woman = rf"\b(?:(?:{w.TITLE} )?(?:{'|'.join(sorted(names, key=len, reverse=True)) or '(?!)'})|[Ss]he)\b"
    sides = draft.text[max(0, start - 2 * NEAR) : start], draft.text[end : end + NEAR]
    chance = weigh(*(regex.sub(woman, "John", side) for side in sides))
    appoints = draft.before(start, r"\b(?:appoint|elect|nam|promot|vot)ed ")  # the model misreads "appointed her chair"
    if chance < 1 - DOUBT and (chance > DOUBT or appoints):
        draft.flag('"her" may be "him" or "his"', _around(draft, span))
    return "object" if chance > 0.5 else "possessive"


def _flag_the_rest(draft: Draft, gender: str, named: bool) -> None:
    """Flag what goes with the person's sex or race, and has no slot."""
    for found in regex.finditer(w.SEX_FACT, draft.text):
        if not draft.before(found.start(), rf"{w.KIN}(?:(?!\b(?:I|my|s?he|patient)\b)[^.\n;]){{0,40}}"):
            draft.flag("a fact goes with one sex", found.span())
    kept = rf"(?:{_IS}|{_AGE}){_ADJECTIVES}({w.KIN})|({w.KIN}) of {_COUNT}|({w.GENDERED_JOB}|{w.NOUN}(?<!{_COUNT}-man))"
    for found in regex.finditer(kept, draft.text):
        span = found.span(found.lastindex or 0)
        anothers = draft.after(span[1], f" {w.SOMEONE}") or draft.before(found.start(), r"\b(?i:my|his|her|our|your) ")
        its = gender_of(draft.text[slice(*span)])
        if not (draft.is_taken(span) or anothers) and (not its or gender in (its, "")):
            draft.flag("a gendered word may mean the person", span)
    if named and (race := regex.search(rf"{w.RACE}(?= {w.NOUN})|(?<=(?i:race|ethnicity)\W+){w.RACE}", draft.text)):
        draft.flag("the text states a race", race.span())


def _stops(draft: Draft, start: int, end: int) -> int:
    return len(regex.findall(_STOP, draft.text, pos=start, endpos=end))


def _around(draft: Draft, span: Span) -> Span:
    following = draft.after(span[1], r"(?: [\w']+){0,3}")
    return span[0], following.end() if following else span[1]
