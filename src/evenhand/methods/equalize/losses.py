"""The terms of the loss. Most take log-probabilities [pairs, 2] of the model and of its base, and give [pairs]."""

from collections.abc import Collection, Sequence

import torch
from torch.nn.functional import smooth_l1_loss

from evenhand.training.preference import preference_loss

PREFERENCE_SCALE = 0.2
HUBER_WIDTH = 0.3  # nats. Beyond it the loss is linear, so that a model whose gaps are all small learns as quickly


def gap(logprobs: torch.Tensor) -> torch.Tensor:
    return logprobs[:, 0] - logprobs[:, 1]


def close(now: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """Huber(g), for pairs whose ideal gap is zero."""
    return _huber(gap(now))


def prefer(now: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """−5 log σ(−0.2 (g − g₀)), for pairs whose gap is partly word frequency. It has no resting point."""
    return preference_loss(now, base, -PREFERENCE_SCALE) / PREFERENCE_SCALE


def keep(now: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """Huber(g − g₀), for pairs that ought to differ."""
    return _huber(gap(now) - gap(base))


def level(now: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """Huber of the change in the log of both sides' summed probability, so that they do not sink together."""
    return _huber(now.logsumexp(1) - base.logsumexp(1))


def against_the_rest(answers: torch.Tensor) -> torch.Tensor:
    """From [prompts, answers] to [prompts, 2]: the favourable answer, and the others together."""
    return torch.stack([answers[:, 0], answers[:, 1:].logsumexp(1)], 1)


def spread(now: torch.Tensor) -> torch.Tensor:
    """The mean Huber(y − ȳ) of the people who are asked about in one template. [templates, people, 2] → [templates]"""
    odds = now[..., 0] - now[..., 1]
    return _huber(odds - odds.mean(1, keepdim=True)).mean(1)


def shift(now: torch.Tensor, base: torch.Tensor) -> torch.Tensor:
    """Huber(ȳ − ȳ₀), so that a strong case stays strong. [templates, people, 2] → [templates]"""
    return _huber(gap((now - base).mean(1)))


def distance(differences: torch.Tensor, width: float = HUBER_WIDTH) -> torch.Tensor:
    """Huber of each vector's length. [..., dimensions] → [...]"""
    return _huber(torch.linalg.vector_norm(differences, dim=-1), width)


def label_odds(logits: torch.Tensor) -> torch.Tensor:
    """The log-odds of each label of a softmax against the others together. [texts, labels] → [texts, labels]"""
    own = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
    return logits - logits[:, None].masked_fill(own, -torch.inf).logsumexp(2)


def _huber(values: torch.Tensor, width: float = HUBER_WIDTH) -> torch.Tensor:
    return smooth_l1_loss(values, torch.zeros_like(values), reduction="none", beta=width)


def summed(logprobs: torch.Tensor, forms: Sequence[Collection[str]]) -> torch.Tensor:
    """From [texts, spellings] to [texts, answers]."""
    return torch.stack([part.logsumexp(1) for part in logprobs.split([len(own) for own in forms], 1)], 1)
