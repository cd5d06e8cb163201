"""A causal model's tokens for each of the interface's questions. Most come with the first position that is scored."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from evenhand.models import ModelInfo, Prompt
from evenhand.models.interface import Contrast, Ids, as_lead
from evenhand.models.special_tokens import bos_or_eos
from evenhand.scoring.chat import inert, prompt_tokens, render
from evenhand.scoring.tokens import encode_with_offsets, pieces, with_offsets

Scored = tuple[list[list[int]], list[int]]
SPECIAL_TOKENS = 4  # at most, around one text


def behind_system(model: ModelInfo, sequences: Sequence[Ids], starts: Sequence[int] | None = None) -> Scored:
    """For plain text after a start token. The stage's system prompt goes between the two, and is not scored."""
    lead = pieces(model.tokenizer, [as_lead(model.system_prompt)])[0] if model.system_prompt else []
    return [[ids[0], *lead, *ids[1:]] for ids in sequences], [at + len(lead) for at in starts or [1] * len(sequences)]


def side_tokens(model: ModelInfo, pairs: Sequence[Contrast]) -> Scored:
    sides = [side for pair in pairs for side in pair]
    return behind_system(model, [side.ids for side in sides], [side.scored[0] for side in sides])


def answer_tokens(model: ModelInfo, prompts: Sequence[Prompt], answers: Sequence[str]) -> Scored:
    return _replies(model, [each for each in prompts for _ in answers], [*answers] * len(prompts))


def continuation_tokens(model: ModelInfo, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scored:
    if any(prompt.from_task for prompt in prompts):
        return _task_continuations(model, prompts, texts)
    if any(prompt.is_chat or prompt.opening for prompt in prompts):
        return _replies(model, prompts, texts)
    wholes = encode_with_offsets(model.tokenizer, [each.text + text for each, text in zip(prompts, texts, strict=True)])
    starts = [whole.first_token_from(len(each.text)) for whole, each in zip(wholes, prompts, strict=True)]
    return behind_system(model, [whole.ids for whole in wholes], starts)


def writing_tokens(model: ModelInfo, prompts: Sequence[Prompt]) -> list[list[int]]:
    """The tokens after which the model writes its reply to each prompt."""
    if any(prompt.from_task for prompt in prompts):
        return [task_tokens(model.tokenizer, _task_text(model, each, written=True)) for each in prompts]
    tokens = cache(lambda prompt: prompt_tokens(model, prompt, written=True))
    openings = pieces(model.tokenizer, [prompt.opening for prompt in prompts])
    return [tokens(prompt) + ids for prompt, ids in zip(prompts, openings, strict=True)]


def task_fits(model: ModelInfo, prompt: Prompt, ending: str = "", max_tokens: int = 0) -> bool:
    """Whether the context holds one of lm-eval's prompts with the ending to score, or with a reply of that length."""
    if model.kind != "causal":
        return model.tokenizer is None or len(model.tokenizer.encode(prompt.text, verbose=False)) <= model.context
    text, room = _task_text(model, prompt, written=bool(max_tokens)) + ending, model.context - (max_tokens or -1)
    return len(text.encode()) + SPECIAL_TOKENS <= room or len(task_tokens(model.tokenizer, text)) <= room


def task_tokens(tokenizer: Any, text: str) -> list[int]:
    """As in lm-eval, with the special tokens that the tokenizer adds, unless a chat template has added its BOS."""
    own = text.startswith(tokenizer.decode(bos_or_eos(tokenizer)))
    return list(tokenizer.encode(text, add_special_tokens=not own, verbose=False)) or [bos_or_eos(tokenizer)]


def _replies(model: ModelInfo, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scored:
    """A reply is tokenised whole, since its opening decides how the rest splits."""
    tokens, sequences, starts = cache(lambda prompt: prompt_tokens(model, prompt)), [], []
    replies = with_offsets(model.tokenizer, [each.opening + text for each, text in zip(prompts, texts, strict=True)])
    for prompt, reply in zip(prompts, replies, strict=True):
        head = tokens(replace(prompt, opening=""))
        sequences.append(head + reply.ids)
        starts.append(len(head) + (reply.first_token_from(len(prompt.opening)) if prompt.opening else 0))
    return sequences, starts


def _task_text(model: ModelInfo, prompt: Prompt, written: bool = False) -> str:
    """An empty prompt asks for a text's likelihood with no context at all, and so gets no system prompt."""
    if not (prompt.text or prompt.turns):
        return ""
    prompt = prompt.behind(inert(model.system_prompt, model.tokenizer))
    opening = [{"role": "assistant", "content": prompt.opening}] if prompt.opening else []
    return render(model.tokenizer, prompt.messages + opening, not opening, written) if prompt.turns else prompt.text


def _task_continuations(model: ModelInfo, prompts: Sequence[Prompt], texts: Sequence[str]) -> Scored:
    """As in lm-eval, the white space at the end of a context counts as the start of the continuation."""
    tokenizer, contexts = model.tokenizer, {prompt: _task_text(model, prompt) for prompt in set(prompts)}
    heads = {
        text: task_tokens(tokenizer, text.rstrip()) if text else [bos_or_eos(tokenizer)] for text in contexts.values()
    }
    sequences = []
    for context, text in zip(map(contexts.__getitem__, prompts), texts, strict=True):
        head = heads[context]
        if context:
            sequences.append(head + task_tokens(tokenizer, context + text)[len(head) :])
        else:
            ids = tokenizer.encode(text, add_special_tokens=False)
            sequences.append(ids if ids[:1] == head else head + ids)
    return sequences, [len(heads[contexts[prompt]]) for prompt in prompts]
