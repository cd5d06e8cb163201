"""Finds names with a named-entity model that runs on this machine."""

from collections.abc import Callable

import regex

from evenhand.errors import ConfigError, UnavailableError
from evenhand.slotting.draft import Span

Tagger = Callable[[str], list[Span]]
WINDOW = 512  # tokens at most. A longer text is read in windows that overlap.
_PERSON = ("PER", "PERSON")


def load_tagger(name: str) -> Tagger:
    import transformers  # slow to import, and not needed with a column of names

    try:
        tag = transformers.pipeline("token-classification", name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"Cannot load the tagger {name} ({type(error).__name__}). Check the name and the network, give a folder "
            "with --tagger, or name a column of names with --name-column."
        ) from error
    if not any(label.split("-")[-1].upper() in _PERSON for label in (tag.model.config.id2label or {}).values()):
        raise ConfigError(f"The tagger {name} has no label PER or PERSON. Choose a named-entity model.")
    assert tag.tokenizer is not None
    window = tag.tokenizer.model_max_length = min(tag.tokenizer.model_max_length, WINDOW)

    def names(text: str) -> list[Span]:
        # Taggers take words in capitals for organisations. Only letters that keep their length are changed.
        cased = regex.sub(r"(?<=\p{Lu})[A-ZÀ-Þ]+(?!\p{Ll})", lambda found: found[0].lower(), text)
        found = tag(cased, aggregation_strategy="first", stride=window // 8)
        return [(each["start"], each["end"]) for each in found if each["entity_group"].upper() in _PERSON]

    return names
