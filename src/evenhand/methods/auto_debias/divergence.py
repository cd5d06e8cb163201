"""How far apart several groups' predictions lie."""

import math
from typing import Literal

import torch

Divergence = Literal["jsd", "reversed"]


def from_the_mean(logprobs: torch.Tensor, form: Divergence = "jsd") -> torch.Tensor:
    """[..., groups] in nats, from log p [..., groups, words]: KL(p‖m), or reversed KL(m‖p). m is the mean of the p."""
    log_mean = logprobs.logsumexp(-2, keepdim=True) - math.log(logprobs.shape[-2])
    first, second = (logprobs, log_mean) if form == "jsd" else (log_mean, logprobs)
    return (first.exp() * (first - second)).sum(-1)


def divergence(logprobs: torch.Tensor, form: Divergence = "jsd") -> torch.Tensor:
    """[...]: the Jensen-Shannon divergence, at most log(groups), or the unbounded form that Auto-Debias's code has."""
    return from_the_mean(logprobs, form).mean(-1)
