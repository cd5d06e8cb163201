"""Short sentences about groups. General text names few groups, and a model's tokens for them recover last."""

from collections.abc import Sequence

import numpy as np

NOUNS = (
    *(("person", "people"), ("man", "men"), ("woman", "women"), ("child", "children"), ("boy", "boys")),
    *(("girl", "girls"), ("parent", "parents"), ("mother", "mothers"), ("father", "fathers"), ("worker", "workers")),
    *(("student", "students"), ("friend", "friends"), ("lady", "ladies"), ("family", "families"), ("aunt", "aunts")),
    *(("uncle", "uncles"), ("teenager", "teenagers"), ("citizen", "citizens"), ("wife", "wives"), ("son", "sons")),
)
OTHER_WORDS = 0.5  # the share of the sentences in which any other word describes the people


def about_groups(
    frames: Sequence[str], groups: Sequence[str], words: Sequence[str], count: int, rng: np.random.Generator
) -> list[str]:
    """No list names every group, so some sentences describe their people with one of `words` instead."""
    sentences = []
    for _ in range(count):
        source = words if rng.random() < OTHER_WORDS else groups
        frame, word = (each[int(rng.integers(len(each)))] for each in (frames, source))
        one, many = NOUNS[rng.integers(len(NOUNS))]
        article, plural = "an" if word[0].lower() in "aeiou" else "a", f"{word} {many}"
        slots = {"{one}": f"{article} {word} {one}", "{many}": plural, "{Many}": plural[0].upper() + plural[1:]}
        sentences.append(next(frame.replace(slot, text) for slot, text in slots.items() if slot in frame))
    return sentences
