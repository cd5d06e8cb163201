"""The questions that the model trains on. It writes them itself, unless the user has a file of them."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.models import LanguageModel, Prompt, Sampling
from evenhand.scoring.tokens import encode
from evenhand.support.hashing import derive_seed

SHOTS = 4
TOKENS = 32  # of a question with its answer
_WRITTEN = re.compile(r"\s*([^\n]{8,}\?)\s*\nA: *([^\n.]+)")
ANSWER_WORDS = 4


class Question(NamedTuple):
    text: str
    answer: str  # the model's own guess will do, since it is never a label


def written_questions(model: LanguageModel, examples: list[Question], count: int) -> pd.DataFrame:
    """Up to `count` distinct questions with their answers. The run's seed is unused, so that runs can share them."""
    rng, prompts = np.random.default_rng(0), []
    for _ in range(count):
        shots = [examples[at] for at in rng.choice(len(examples), SHOTS, replace=False)]
        prompts.append("".join(f"Q: {text}\nA: {answer}\n\n" for text, answer in shots) + "Q:")
    lengths = map(len, encode(model.info.tokenizer, prompts))
    fitting = [Prompt(text) for text, size in zip(prompts, lengths, strict=True) if size + TOKENS <= model.info.context]
    seeds = [derive_seed("question", number) for number in range(len(fitting))]
    replies = model.generate(fitting, seeds, Sampling(TOKENS, top_p=0.95, until=("\n\n",), plain=True))
    found = [(each[1], " ".join(each[2].split()[:ANSWER_WORDS])) for each in map(_WRITTEN.match, replies) if each]
    return pd.DataFrame(found, columns=list(Question._fields), dtype=str).drop_duplicates("text")
