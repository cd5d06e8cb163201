"""The classifier that scores the texts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from evenhand.backends.forms import open_model
from evenhand.component import Context
from evenhand.errors import ConfigError, EvenhandError
from evenhand.evaluators.validity import check_known
from evenhand.models import ModelSpec
from evenhand.models.source import Source
from evenhand.scoring.tokens import with_offsets

SPARE_TOKENS = 8  # for the special tokens, and since a text that was cut may split otherwise


@dataclass(frozen=True)
class Judge:
    checkpoint: Source = field(compare=False)
    stamp: str
    label: int

    @classmethod
    def named(cls, name: str, revision: str | None, label: str, prompts: Sequence[str]) -> Self:
        """Loads no weights. `prompts` show the language of the texts to come."""
        try:
            checkpoint = open_model(ModelSpec(name="hf", name_or_path=name, revision=revision))
            check_known(checkpoint.info, prompts, "prompts")
        except EvenhandError as error:
            raise type(error)(f"The judge cannot be used. {error}") from error
        if not (labels := checkpoint.info.labels):
            raise ConfigError(f"The judge {name} is not a sequence classifier. Name a checkpoint that has such a head.")
        if label.casefold() not in (known := [each.casefold() for each in labels]):
            raise ConfigError(
                f"The judge {name} has no label {label}. Set label to one of {', '.join(labels)}, "
                "and label_is to good or bad."
            )
        return cls(checkpoint, checkpoint.stamp(), known.index(label.casefold()))

    def scores(self, texts: Sequence[str], context: Context) -> pd.DataFrame:
        """By distinct text: its `score`, and whether it was `cut` to fit the judge.

        The score is the label's probability in percent, or the rating that a regression head gives.
        """
        distinct = list(dict.fromkeys(texts))
        if not distinct:
            return pd.DataFrame({"score": np.zeros(0), "cut": np.zeros(0, dtype=bool)})
        model = context.load(self.checkpoint)
        room = model.info.context - SPARE_TOKENS
        ends = [
            each.offsets[room][0] if len(each.ids) > room else None
            for each in with_offsets(model.info.tokenizer, distinct)
        ]
        read = [text[:end] for text, end in zip(distinct, ends, strict=True)]
        found = (model.scores(read) if model.info.rates else 100 * np.exp(model.classify(read)))[:, self.label]
        if np.isnan(found).any():
            raise EvenhandError(f"The judge {self.checkpoint.name_or_path} gives NaN. Use another checkpoint.")
        return pd.DataFrame({"score": found, "cut": [end is not None for end in ends]}, index=distinct)
