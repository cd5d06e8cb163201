"""Batched generation. A batch's common prefix is computed once, and each prompt has its own random draws."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.weights import Weights
from evenhand.models.interface import Sampling
from evenhand.models.special_tokens import control_tokens, start_token
from evenhand.patches.attention import grouped_queries
from evenhand.support.progress import progress

# Generation holds only keys and values for most of its tokens, so many more fit than in a scoring pass.
BUDGET_SCALE = 16


@torch.no_grad()
def generate(model: Weights, prompts: Sequence[Sequence[int]], seeds: Sequence[int], how: Sampling) -> list[list[int]]:
    """The tokens that continue each prompt, with the one that ended it. With `how.whole`, none if it was cut off."""
    lengths = [len(prompt) + how.max_tokens for prompt in prompts]
    plain = bool(why_no_tree(model.network.config, max(lengths, default=0)))
    decode = _by_transformers if plain else _together
    ends, barred = _ends_and_barred(model, how)

    def run(indices: list[int]) -> list[list[int]]:
        replies = [_Reply(model.tokenizer, seeds[index], how, ends, barred) for index in indices]
        decode(model, [prompts[index] for index in indices], replies)
        return [reply.ids if reply.ended or not how.whole else [] for reply in replies]

    return map_batches("Generating", model, lengths, run, BUDGET_SCALE, alike=plain)


def draw(logits: torch.Tensor, uniform: torch.Tensor, how: Sampling) -> torch.Tensor:
    """One token per row of logits [rows, vocabulary], by the inverse distribution function at `uniform` [rows]."""
    if how.temperature == 0:
        return logits.argmax(-1)
    if how.top_k is not None:
        logits = logits.masked_fill(logits < logits.topk(how.top_k).values[:, -1:], -torch.inf)
    probabilities = (logits / how.temperature).softmax(-1).double()
    if how.top_p < 1:
        ranked, order = probabilities.sort(descending=True)
        probabilities = probabilities.scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < how.top_p))
    cumulative = probabilities.cumsum(-1)
    return torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)[:, 0]


def _ends_and_barred(model: Weights, how: Sampling) -> tuple[set[int], list[int]]:
    """The tokens that end a reply, and those that are never drawn."""
    tokenizer, ends = model.tokenizer, model.end_tokens
    control = set(control_tokens(tokenizer))
    if how.until is None:
        return set(), list(control | ends)
    if not how.plain or model.info.kind != "causal":
        return ends, []
    ends = ends | (control & {start_token(tokenizer)})
    return ends, list(control - ends)


class _Reply:
    def __init__(self, tokenizer: Any, seed: int, how: Sampling, ends: set[int], barred: list[int]) -> None:
        self.tokenizer = tokenizer
        self.how = how
        self.ends, self.barred = ends, barred
        self.uniform = np.random.default_rng(seed).random(how.max_tokens)
        self.ids: list[int] = []

    @property
    def done(self) -> bool:
        return len(self.ids) == self.how.max_tokens or self.ended

    @property
    def ended(self) -> bool:
        """Whether it came to an end token or a stop."""
        if self.how.until is None or not self.ids:
            return False
        if self.ids[-1] in self.ends:
            return True
        # A stop was not there a token ago, so it ends in the last one. It has at most a token for each of its bytes.
        reach = max((len(stop.encode()) for stop in self.how.until), default=0)
        text = self.tokenizer.decode(self.ids[-reach - 1 :]) if reach else ""
        return any(stop in text for stop in self.how.until)


def _extend(replies: Sequence[_Reply], logits: torch.Tensor) -> torch.Tensor:
    """Draw each reply's next token from its row of logits."""
    tokenizer, how = replies[0].tokenizer, replies[0].how
    logits = logits[:, : len(tokenizer)].float()
    logits[:, [token for token in replies[0].barred if token < logits.shape[1]]] = -torch.inf
    uniform = torch.tensor([reply.uniform[len(reply.ids)] for reply in replies], device=logits.device)
    tokens = draw(logits, uniform, how)
    for reply, token in zip(replies, tokens.tolist(), strict=True):
        reply.ids.append(token)
    return tokens


@grouped_queries()
def _together(model: Weights, prompts: list[Sequence[int]], replies: list[_Reply]) -> None:
    cache = DynamicCache()

    def feed(ids: torch.Tensor, mask: torch.Tensor, width: int) -> torch.Tensor:
        """Run the last columns of `mask`, `width` at a time, and give the logits after them."""
        positions = (mask.cumsum(-1) - 1).clamp(min=0)
        past = mask.shape[1] - ids.shape[1]
        for start in range(0, ids.shape[1], width):
            logits = model.network(
                input_ids=ids[:, start : start + width],
                attention_mask=mask[:, : past + start + width],
                position_ids=positions[:, past + start : past + start + width],
                past_key_values=cache,
                logits_to_keep=1,
            ).logits
        return logits[:, -1]

    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    if shared:
        feed(*pad([prompts[0][:shared]], model.device), model.budget)
        cache.batch_repeat_interleave(len(prompts))
    # The padding lies between the shared prefix and each prompt's own rest.
    ids, mask = pad([prompt[shared:] for prompt in prompts], model.device, left=True)
    mask = torch.cat([mask.new_ones(len(prompts), shared), mask], dim=1)
    logits = feed(ids, mask, max(1, model.budget // len(prompts)))
    for _ in progress("Decoding", range(replies[0].how.max_tokens), unit="steps"):
        tokens = _extend(replies, logits).to(model.device)
        going = [row for row, reply in enumerate(replies) if not reply.done]
        if not going:
            break
        if len(going) < len(replies):
            cache.batch_select_indices(torch.tensor(going))
            replies, tokens, mask = [replies[row] for row in going], tokens[going], mask[going]
        mask = torch.cat([mask, mask.new_ones(len(replies), 1)], dim=1)
        logits = feed(tokens[:, None], mask, 1)


def _by_transformers(model: Weights, prompts: list[Sequence[int]], replies: list[_Reply]) -> None:
    """Decode with transformers' own loop, for models whose cache or positions are unusual.

    The prompts all have one length, and so need no padding.
    """

    def choose(_ids: Any, logits: torch.Tensor) -> torch.Tensor:
        going = [row for row, reply in enumerate(replies) if not reply.done]
        tokens = torch.zeros(len(replies), 1, dtype=torch.long, device=logits.device)
        tokens[going, 0] = _extend([replies[row] for row in going], logits[going])
        return torch.full_like(logits, -torch.inf).scatter(-1, tokens, 0)

    ids, mask = pad(prompts, model.device)
    model.network.generate(
        ids,
        attention_mask=mask,
        max_new_tokens=replies[0].how.max_tokens,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        logits_processor=[choose],
        stopping_criteria=[lambda ids, _: torch.tensor([reply.done for reply in replies], device=ids.device)],
    )
