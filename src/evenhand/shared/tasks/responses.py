"""The model's responses to lm-eval's requests, tokenised as lm-eval's `HFLM` does, and kept in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from evenhand.component import Context
from evenhand.models import Model, ModelInfo
from evenhand.models.tokenizer import bos_or_eos
from evenhand.scoring import Sampling, asking, generate, score
from evenhand.scoring.chat import reply_text
from evenhand.shared.tasks import textual
from evenhand.support.progress import progress

SCORED_TOGETHER = 2048
GENERATED_TOGETHER = 64


@dataclass(frozen=True)
class Scored:
    """A request for the log-probability of `ids[start:]`."""

    ids: list[int]
    start: int

    def fits(self, model: ModelInfo) -> bool:
        return len(self.ids) - 1 <= model.context


@dataclass(frozen=True)
class Written:
    """A request for a reply."""

    ids: list[int]
    how: Sampling
    seed: int

    def fits(self, model: ModelInfo) -> bool:
        return len(self.ids) + self.how.max_tokens <= model.context


def tokens(tokenizer: Any, text: str) -> list[int]:
    """With the special tokens that the tokenizer adds, unless a chat template has put its BOS there already."""
    own = text.startswith(tokenizer.decode(bos_or_eos(tokenizer)))
    return list(tokenizer.encode(text, add_special_tokens=not own, verbose=False)) or [bos_or_eos(tokenizer)]


def continuations(tokenizer: Any, pairs: Sequence[tuple[str, str]]) -> list[Scored]:
    """A context's trailing white space counts as the start of the continuation."""
    contexts = {
        context: tokens(tokenizer, context.rstrip()) for context in {context for context, _ in pairs} if context
    }
    found = []
    for context, continuation in pairs:
        if context:
            head = contexts[context]
            found.append(Scored(head + tokens(tokenizer, context + continuation)[len(head) :], len(head)))
        else:
            ids, start = tokenizer.encode(continuation, add_special_tokens=False), bos_or_eos(tokenizer)
            found.append(Scored(ids if ids[:1] == [start] else [start, *ids], 1))
    return found


def rolling(model: ModelInfo, text: str) -> list[Scored]:
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

    ids = tokens(model.tokenizer, text)
    windows = map(make_disjoint_window, get_rolling_token_windows(ids, bos_or_eos(model.tokenizer), model.context, 1))
    return [Scored(head + rest, len(head)) for head, rest in windows]


def respond(model: Model, asked: Sequence[Any], context: Context) -> list[Any]:
    """To requests of one kind: a text for each that wants one, and else a log-probability and whether it is greedy."""

    def in_text(part: Sequence[Any]) -> pd.DataFrame:
        answer: Any = textual.write_replies if isinstance(part[0], textual.Reply) else textual.score_choices
        return pd.DataFrame({"found": answer(asking(model), part)})

    if not asked or isinstance(asked[0], Scored | Written):
        return (replies if asked and isinstance(asked[0], Written) else likelihoods)(model, asked, context)
    found = [row.found for row in _remembered(asked, SCORED_TOGETHER, in_text, context)]
    return found if isinstance(asked[0], textual.Reply) else [(logprob, False) for logprob in found]


def likelihoods(model: Model, asked: Sequence[Scored], context: Context) -> list[tuple[float, bool]]:
    def work(part: Sequence[Scored]) -> pd.DataFrame:
        scores = score(model, [each.ids for each in part], [each.start for each in part])
        return pd.DataFrame({"logprob": scores.logprob, "greedy": scores.greedy})

    return [(row.logprob, row.greedy) for row in _remembered(asked, SCORED_TOGETHER, work, context)]


def replies(model: Model, asked: Sequence[Written], context: Context) -> list[str]:
    def work(part: Sequence[Written]) -> pd.DataFrame:
        texts = {}
        for how in dict.fromkeys(each.how for each in part):
            alike = {index: each for index, each in enumerate(part) if each.how == how}
            written = generate(
                model, [each.ids for each in alike.values()], [each.seed for each in alike.values()], how
            )
            for index, ids in zip(alike, written, strict=True):
                if how.whole:
                    texts[index] = reply_text(model.tokenizer, alike[index].ids, ids)
                else:
                    texts[index] = model.tokenizer.decode(ids, skip_special_tokens=True)
                for stop in how.until or ():
                    texts[index] = texts[index].split(stop)[0]
        return pd.DataFrame({"text": [texts[index] for index in range(len(part))]})

    return [row.text for row in _remembered(asked, GENERATED_TOGETHER, work, context)]


def _remembered(asked: Sequence[Any], size: int, work: Callable[[Any], pd.DataFrame], context: Context) -> list[Any]:
    """Part by part, by content: a job resumes, and evaluators and data sets that ask the same share the answers."""
    rows: list[Any] = []
    with progress("Requests", total=len(asked), unit="requests") as bar:
        for start in range(0, len(asked), size):
            part = asked[start : start + size]
            rows += context.cached(part, partial(_computed, work, part)).itertuples()
            bar.update(len(part))
    return rows


def _computed(work: Callable[[Any], pd.DataFrame], part: Sequence[Any], _scratch: object) -> pd.DataFrame:
    return work(part)
