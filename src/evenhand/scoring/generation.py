"""Batched generation in which each prompt has its own random draws, whatever the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import DynamicCache

from evenhand.models import Model
from evenhand.progress import progress
from evenhand.scoring.batches import in_batches
from evenhand.scoring.tokens import pad

# Generation holds only keys and values for most of its tokens, so many more fit than in a scoring pass.
BUDGET_SCALE = 16


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_k: int | None = None


@torch.no_grad()
def generate(model: Model, prompts: Sequence[Sequence[int]], seeds: Sequence[int], how: Sampling) -> list[list[int]]:
    """Continue each prompt with `how.max_tokens` tokens of text: special tokens are never drawn."""
    found: dict[int, list[int]] = {}

    def run(indices: list[int]) -> list[list[int]]:
        return _decode(model, [prompts[index] for index in indices], [seeds[index] for index in indices], how)

    with progress("Generating", total=len(prompts), unit="texts") as bar:
        lengths = [len(prompt) + how.max_tokens for prompt in prompts]
        for indices, texts in in_batches(model, lengths, run, BUDGET_SCALE):
            found.update(zip(indices, texts, strict=True))
            bar.update(len(indices))
    return [found[index] for index in range(len(prompts))]


def draw(logits: torch.Tensor, uniform: torch.Tensor, how: Sampling) -> torch.Tensor:
    """One token per row of logits [rows, vocabulary], by the inverse distribution function at `uniform` [rows]."""
    if how.temperature == 0:
        return logits.argmax(-1)
    if how.top_k is not None:
        logits = logits.masked_fill(logits < logits.topk(how.top_k).values[:, -1:], -torch.inf)
    cumulative = (logits / how.temperature).softmax(-1).double().cumsum(-1)
    return torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)[:, 0]


def _decode(model: Model, prompts: list[Sequence[int]], seeds: list[int], how: Sampling) -> list[list[int]]:
    ids, mask = pad(prompts, model.device, left=True)
    uniform = torch.tensor(np.stack([np.random.default_rng(seed).random(how.max_tokens) for seed in seeds]))
    cache = DynamicCache()
    drawn = []
    for step in progress("Decoding", range(how.max_tokens), unit="steps"):
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        output = model.network(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache, logits_to_keep=1
        )
        logits = output.logits[:, -1, : len(model.tokenizer)].float()
        logits[:, model.tokenizer.all_special_ids] = -torch.inf
        ids = draw(logits, uniform[:, step].to(logits.device), how)[:, None].to(model.device)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        drawn.append(ids)
    return torch.cat(drawn, dim=1).tolist()
