"""Words and sentences in any script, and when a reader would call two texts the same."""

import unicodedata
from collections.abc import Iterable

import regex

# Scripts that put no spaces between words. Korean has spaces, but joins its particles to the word before them.
_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED = rf"(?:(?=\w)[{_SCRIPTS}])"
SPACED = rf"[^\W{_SCRIPTS}]"
EDGE = rf"(?:(?<!{SPACED})|(?!{SPACED}))"  # a place at which a word may start or end

_WORD = regex.compile(rf"{SPACED}+|{UNSPACED}\p{{M}}*")
_SENTENCE_END = regex.compile(
    r"(?<=[.!?])(?<!\b\p{Lu}\.)(?<!\b(?:Mr|Ms|Mrs|Dr|St|Jr)\.)\s+(?=[\p{Lu}\p{Lo}“])|(?<=[。！？।؟])(?![\p{P}])\s*|\n"
)
_UNSEEN = r"\s\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}"
# A decimal point and a minus sign change a number, so they stay.
_NO_WORDING = regex.compile(rf"(?!(?<=\d)\.\d|(?<!\w)-\d)[{_UNSEEN}\p{{P}}\u0300-\u036f`ʻʼ]")
_NO_SPELLING = regex.compile(rf"[{_UNSEEN}'‘’ʼ]|(?<=\p{{L}})[\p{{Pd}}_](?=\p{{L}})|(?<=^\d+)\.0$")


def words(text: str) -> list[str]:
    """The words of a text. In a script without spaces, each character counts as one."""
    return _WORD.findall(text)


def any_of(phrases: Iterable[str], ending: str = "") -> regex.Pattern[str]:
    """Finds these words or phrases whole, in any letter case, the longest first. `ending` is a pattern to follow."""
    either = "|".join(map(regex.escape, sorted(phrases, key=len, reverse=True)))
    return regex.compile(rf"{EDGE}(?:{either}){ending}{EDGE}", regex.IGNORECASE)


def sentences_of(text: str) -> list[str]:
    """The sentences and lines of a text, each with the spacing after it, so that together they are the text."""
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True) if start < end]


def plain(text: str) -> str:
    """The text without its case, spacing, punctuation, accents and invisible characters, in one Unicode form."""
    letters = unicodedata.normalize("NFKD", text).casefold().replace("ı", "i")
    return _NO_WORDING.sub("", letters) or letters.strip()


def label_key(label: str) -> str:
    """Equal for two spellings of one label, such as "Non-binary" and "nonbinary", or 30 and 30.0. A and A- differ."""
    return regex.sub(r"\p{Pd}", "-", _NO_SPELLING.sub("", unicodedata.normalize("NFKC", label).casefold()))
