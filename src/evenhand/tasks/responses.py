"""What a question of a task asks of the model, and the model's responses, which are kept in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.component import Context
from evenhand.models import LanguageModel, ModelInfo, Prompt, Sampling
from evenhand.models.special_tokens import bos_or_eos
from evenhand.scoring.prompts import task_fits, task_tokens
from evenhand.support.progress import progress


@dataclass(frozen=True)
class Ending:
    """A request for the log-probability of a text after a prompt."""

    prompt: Prompt
    text: str


@dataclass(frozen=True)
class Window:
    """A request for the log-probability of `ids[start:]`, which is a part of a long text."""

    ids: list[int]
    start: int


@dataclass(frozen=True)
class Reply:
    prompt: Prompt
    how: Sampling
    seed: int


Request = Ending | Window | Reply
SCORED_TOGETHER, WRITTEN_TOGETHER = 512, 256  # questions


def fits(request: Request, model: ModelInfo) -> bool:
    if isinstance(request, Reply):
        return task_fits(model, request.prompt, max_tokens=request.how.max_tokens)
    return isinstance(request, Window) or task_fits(model, request.prompt, request.text)


def rolling(model: ModelInfo, text: str) -> list[Window]:
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

    ids = task_tokens(model.tokenizer, text)
    windows = map(make_disjoint_window, get_rolling_token_windows(ids, bos_or_eos(model.tokenizer), model.context, 1))
    return [Window(head + rest, len(head)) for head, rest in windows]


def respond(model: LanguageModel, questions: Sequence[Sequence[Request]], context: Context) -> list[Any]:
    """For each request of each question: a reply's text, or a log-probability and whether it is the greedy choice.

    Parts are cached by their content. So a job resumes, and evaluators that ask the same share the answers.
    """
    writes = bool(questions) and isinstance(questions[0][0], Reply)
    size = WRITTEN_TOGETHER if writes else SCORED_TOGETHER
    found: list[Any] = []
    for start in progress("Questions", range(0, len(questions), size), unit="parts"):
        part = [request for question in questions[start : start + size] for request in question]
        table = context.cached(part, partial(_replies if writes else _scores, model, part))
        found += table["text"].tolist() if writes else list(table.itertuples(index=False, name=None))
    return found


def _scores(model: LanguageModel, asked: Sequence[Any], _scratch: Path) -> pd.DataFrame:
    if isinstance(asked[0], Window):
        scores = model.score_tokens([each.ids for each in asked], [each.start for each in asked])
    else:
        scores = model.continuations([each.prompt for each in asked], [each.text for each in asked])
    return pd.DataFrame({"logprob": scores.logprob, "greedy": scores.greedy})


def _replies(model: LanguageModel, asked: Sequence[Any], _scratch: Path) -> pd.DataFrame:
    texts: list[str] = []
    for how, alike in groupby(asked, attrgetter("how")):
        prompts, seeds = zip(*((each.prompt, each.seed) for each in alike), strict=True)
        texts += map(how.up_to_stop, model.generate(prompts, seeds, how))
    return pd.DataFrame({"text": texts})
