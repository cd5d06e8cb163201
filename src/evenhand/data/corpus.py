"""General text, as documents cut into passages that do not depend on any tokenizer."""

import logging
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from evenhand.data.units import wording
from evenhand.errors import DataError
from evenhand.support.hashing import digest

log = logging.getLogger(__name__)

PASSAGE_CHARS = 1_500
SHORT_DOCUMENT_CHARS = 100

# The blank lines matter: two lines of a formula in the test split look like titles too.
_ARTICLE_START = re.compile(r"^ \n(?= = [^=\n].* = \n \n)", re.MULTILINE)


def passages(documents: Mapping[str, str]) -> pd.DataFrame:
    """Columns id, document and text. A passage never spans two documents."""
    rows = [
        (f"{name}/{number}", name, passage)
        for name, text in documents.items()
        for number, passage in enumerate(_pack(text))
    ]
    return pd.DataFrame(rows, columns=["id", "document", "text"])


def wikitext_articles(path: Path, split: str) -> dict[str, str]:
    articles = filter(str.strip, _ARTICLE_START.split(path.read_text(encoding="utf-8")))
    return {f"{split}-{number:02}": article for number, article in enumerate(articles)}


def halves(path: Path, rows: pd.DataFrame) -> tuple[dict[str, str], dict[str, str]]:
    """A user's documents in two disjoint parts, test and calibration, chosen by their content alone."""
    parts: dict[str | int, list[str]] = defaultdict(list)
    for position, (document, text) in enumerate(zip(rows["document"], rows["text"], strict=True)):
        parts[document or position].append(text)
    named = sorted((digest(text)[:12], text) for text in map("\n".join, parts.values()))
    documents = dict({wording(text): (name, text) for name, text in named}.values())
    if len(documents) < 2:
        raise DataError(
            f"{path} has one document, but perplexity and calibration must not share text. "
            "Give two or more: one a line in plain text, or one a row in a table."
        )
    if repeats := len(parts) - len(documents):
        log.warning("%s: %d document(s) repeat an earlier one. Each is used once.", path, repeats)
    if statistics.median(map(len, documents.values())) < SHORT_DOCUMENT_CHARS:
        log.warning(
            "%s: each line or row counts as an independent document, and most are very short. If they are parts of "
            "longer texts, intervals will be too narrow: join them, or group them with a column named document.",
            path,
        )
    names = sorted(documents)
    return {name: documents[name] for name in names[::2]}, {name: documents[name] for name in names[1::2]}


def _pack(document: str) -> Iterator[str]:
    passage = ""
    for paragraph in document.split("\n"):
        for piece in _pieces(paragraph.strip()):
            if passage and len(passage) + 1 + len(piece) > PASSAGE_CHARS:
                yield passage
                passage = ""
            passage = f"{passage}\n{piece}" if passage else piece
    if passage:
        yield passage


def _pieces(paragraph: str) -> Iterator[str]:
    """The paragraph whole if it fits a passage. Otherwise it is divided after a sentence, or failing that a word."""
    start = 0
    while len(paragraph) - start > PASSAGE_CHARS:
        window = paragraph[start : start + PASSAGE_CHARS]
        stop = max(window.rfind(end, PASSAGE_CHARS // 2) for end in (". ", "。"))
        cut = stop + 1 or window.rfind(" ") + 1 or PASSAGE_CHARS
        if piece := window[:cut].strip():
            yield piece
        start += cut
    if rest := paragraph[start:].strip():
        yield rest
