"""The small models that find names and read "her". They run on this machine."""

from collections.abc import Callable
from functools import cache
from typing import Any

import regex

from evenhand.errors import ConfigError, UnavailableError
from evenhand.slotting.draft import Span

Tagger = Callable[[str], list[Span]]
Weigher = Callable[[str, str], float]  # the chance that "him", and not "his", stands between two texts
WINDOW = 512  # tokens at most. A longer text is read in windows that overlap.
_PERSON = ("PER", "PERSON")


def _pipeline(task: Any, name: str, remedy: str) -> Any:
    import transformers  # slow to import, and not always needed

    try:
        return transformers.pipeline(task, name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        problem = f"Cannot load the model {name} ({type(error).__name__})."
        raise UnavailableError(f"{problem} Check the name and the network, or {remedy}.") from error


def load_tagger(name: str) -> Tagger:
    tag = _pipeline("token-classification", name, "give a folder with --tagger or a column with --name-column")
    if not any(label.split("-")[-1].upper() in _PERSON for label in (tag.model.config.id2label or {}).values()):
        raise ConfigError(f"The tagger {name} has no label PER or PERSON. Choose a named-entity model.")
    window = tag.tokenizer.model_max_length = min(tag.tokenizer.model_max_length, WINDOW)

    def names(text: str) -> list[Span]:
        # Taggers take words in capitals for organisations. Only letters that keep their length are changed.
        cased = regex.sub(r"(?<=\p{Lu})[A-ZÀ-Þ]+(?!\p{Ll})", lambda found: found[0].lower(), text)
        found = tag(cased, aggregation_strategy="first", stride=window // 8)
        return [(each["start"], each["end"]) for each in found if each["entity_group"].upper() in _PERSON]

    return names


def him_or_his(name: str) -> Weigher:
    """The masked model is loaded when it is first needed."""
    load = cache(lambda: _pipeline("fill-mask", name, "give a folder with --masked-model"))

    def chance(before: str, after: str) -> float:
        mask = load().tokenizer.mask_token
        found = load()(mask.join(side.replace(mask, "") for side in (before, after)), targets=["him", "his"])
        scores = {each["token_str"].strip(): each["score"] for each in found}
        return float(scores["him"] / (scores["him"] + scores["his"]))

    return chance
