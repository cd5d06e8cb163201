"""Batched generation. Prompts are read as a prefix tree, and a reply that ends gives its row to the next prompt.

Each prompt has its own random draws, so its reply does not depend on its batch.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch

from evenhand.backends.local.architecture import why_no_tree
from evenhand.backends.local.memory import replies_at_once
from evenhand.backends.local.scoring.batches import map_batches, pad
from evenhand.backends.local.scoring.slots import Slots
from evenhand.backends.local.scoring.tree import Chunk, build_tree, run_tree
from evenhand.backends.local.weights import Weights
from evenhand.models.interface import Sampling
from evenhand.models.special_tokens import control_tokens, start_token
from evenhand.patches.attention import grouped_queries
from evenhand.support.progress import progress

PLAIN_BUDGETS = {"cpu": 16, "gpu": 2}  # of tokens in a batch for transformers' own loop, which holds few logits
UNEVEN = 2  # the longest prompt with its reply is at most so many times the shortest beside it


@torch.no_grad()
def generate(model: Weights, prompts: Sequence[Sequence[int]], seeds: Sequence[int], how: Sampling) -> list[list[int]]:
    """The tokens that continue each prompt, with the one that ended it. With `how.whole`, none if it was cut off."""
    lengths, endings = [len(prompt) + how.max_tokens for prompt in prompts], _ends_and_barred(model, how)
    replies = [
        _Reply(model.tokenizer, prompt, seed, how, *endings) for prompt, seed in zip(prompts, seeds, strict=True)
    ]
    if why_no_tree(model.network.config, max(lengths, default=0)):
        scale = PLAIN_BUDGETS["cpu" if model.device.type == "cpu" else "gpu"]
        map_batches("Generating", model, lengths, partial(_by_transformers, model, replies), scale, alike=True)
    else:
        with progress("Generating", total=len(replies), unit="texts") as bar:
            for indices in _of_similar_length(lengths):
                model.within_memory(partial(_together, model, [replies[index] for index in indices], bar.update))
    return [reply.ids if reply.ended or not how.whole else [] for reply in replies]


def _of_similar_length(lengths: Sequence[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if not groups or UNEVEN * lengths[index] < lengths[groups[-1][0]]:
            groups.append([])
        groups[-1].append(index)
    return groups


def draw(logits: torch.Tensor, uniform: torch.Tensor, how: Sampling) -> torch.Tensor:
    """One token per row of logits [rows, vocabulary], by the inverse distribution function at `uniform` [rows]."""
    if how.temperature == 0:
        return logits.argmax(-1)
    if how.top_k is not None:
        logits = logits.masked_fill(logits < logits.topk(how.top_k).values[:, -1:], -torch.inf)
    probabilities = (logits / how.temperature).softmax(-1)
    if how.top_p < 1:  # tokens that tie with the last one kept are kept too
        ranked = _descending(probabilities)
        last = (ranked[:, :-1].cumsum(-1, dtype=torch.float64) < how.top_p).sum(-1, keepdim=True)
        probabilities.masked_fill_(probabilities < ranked.gather(-1, last), 0)
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)[:, 0]


def _descending(values: torch.Tensor) -> torch.Tensor:
    """On a CPU, NumPy sorts many times as fast as torch, whose sort would take longer than a small model's pass."""
    return -torch.from_numpy(np.sort(-values.numpy())) if values.is_cpu else values.sort(descending=True).values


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
    def __init__(
        self, tokenizer: Any, prompt: Sequence[int], seed: int, how: Sampling, ends: set[int], barred: list[int]
    ) -> None:
        self.tokenizer, self.prompt, self.seed, self.how = tokenizer, prompt, seed, how
        self.ends, self.barred = ends, barred
        self.ids: list[int] = []
        self.ended = False  # whether it came to an end token or a stop

    def start(self) -> None:
        self.ids, self.ended, self.rng = [], False, np.random.default_rng(self.seed)

    def add(self, token: int) -> None:
        self.ids.append(token)
        self.ended = self._is_at_end()

    @property
    def done(self) -> bool:
        return len(self.ids) == self.how.max_tokens or self.ended

    def _is_at_end(self) -> bool:
        if self.how.until is None:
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
    uniform = torch.tensor([reply.rng.random() for reply in replies], dtype=torch.float64, device=logits.device)
    tokens = draw(logits, uniform, how)
    for reply, token in zip(replies, tokens.tolist(), strict=True):
        reply.add(token)
    return tokens


@grouped_queries()
def _together(model: Weights, replies: list[_Reply], finished: Callable[[int], object], budget: int) -> None:
    """Write the replies that are not done, which after a lack of memory are only some."""
    network, replies = model.network, [reply for reply in replies if not reply.done]
    length = max((len(reply.prompt) + reply.how.max_tokens for reply in replies), default=1)
    config, on_cpu = network.config.get_text_config(), model.device.type == "cpu"
    rows = min(len(replies), replies_at_once(config, network.dtype.itemsize, on_cpu, budget, length))
    slots, waiting = Slots(rows, length), _read_prompts(model, replies)
    going: list[_Reply] = []
    logits: list[torch.Tensor] = []
    while True:
        for _, together in groupby(islice(waiting, rows - len(going)), lambda each: id(each[1])):
            new, (chunk, *_), paths = zip(*together, strict=True)
            slots.admit(chunk.key_values, [np.searchsorted(chunk.visible, path) for path in paths])
            logits.append(chunk.logits[np.searchsorted(chunk.asked, [path[-1] for path in paths])])
            going += new
        if not going:
            return
        tokens = _extend(going, torch.cat(logits))
        order = slots.keep(np.array([not reply.done for reply in going]))
        finished(len(going) - len(order))
        going, logits = [going[row] for row in order], []
        if going:
            inputs = slots.step(model.device, network.dtype)
            logits.append(network(input_ids=tokens[order, None].to(model.device), **inputs).logits[:, -1])


def _read_prompts(model: Weights, replies: list[_Reply]) -> Iterator[tuple[_Reply, Chunk, list[int]]]:
    """Start each reply, and yield it with the chunk in which its prompt ends and that prompt's nodes."""
    tree, paths = build_tree([reply.prompt for reply in replies], [0] * len(replies))
    ends = np.array([path[-1] for path in paths])
    order = np.argsort(ends, kind="stable")
    for chunk in run_tree(model, tree, np.unique(ends)):
        for index in order[np.isin(ends[order], chunk.asked)]:
            replies[index].start()
            yield replies[index], chunk, paths[index]


def _by_transformers(model: Weights, every: list[_Reply], indices: list[int]) -> list[_Reply]:
    """Decode with transformers' own loop, for models whose cache or positions are unusual.

    The prompts all have one length, and so need no padding.
    """
    replies = [every[index] for index in indices]
    for reply in replies:
        reply.start()

    def choose(_ids: Any, logits: torch.Tensor) -> torch.Tensor:
        going = [row for row, reply in enumerate(replies) if not reply.done]
        tokens = torch.zeros(len(replies), 1, dtype=torch.long, device=logits.device)
        tokens[going, 0] = _extend([replies[row] for row in going], logits[going])
        return torch.full_like(logits, -torch.inf).scatter(-1, tokens, 0)

    ids, mask = pad([reply.prompt for reply in replies], model.device)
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
    return replies
