"""Direct preference optimisation's loss (Rafailov et al. 2023)."""

import torch
from torch.nn.functional import logsigmoid


def preference_loss(now: torch.Tensor, base: torch.Tensor, beta: float) -> torch.Tensor:
    """[pairs]: −log σ(β (g − g₀)), from log-probabilities [pairs, 2]. A negative β prefers the second text."""
    return -logsigmoid(beta * ((now[:, 0] - now[:, 1]) - (base[:, 0] - base[:, 1])))
