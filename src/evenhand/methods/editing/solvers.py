"""The weight update that maps keys to residuals. Pure float64 tensor maths."""

import torch

# Added to C's diagonal, as a share of its mean: C is singular with few tokens, and poor until there are many.
RIDGE = 1e-2


def factorise(moment: torch.Tensor) -> torch.Tensor:
    """The Cholesky factor [m, m] of the key statistics C, with the ridge."""
    moment = moment.to(torch.float64, copy=True)
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())
    return torch.linalg.cholesky(moment)


def weight_for_share(factor: torch.Tensor, keys: torch.Tensor, share: float) -> float:
    """The λ at which a lone edit with the median of `keys` [m, E] writes `share` of its residual.

    That share is a / (1 + a), with a = kᵀ(λC)⁻¹k.
    """
    rarity = (keys * torch.cholesky_solve(keys, factor)).sum(0)
    return float(rarity.median()) * (1 - share) / share


def memit_update(
    factor: torch.Tensor, weight: float, keys: torch.Tensor, residuals: torch.Tensor, earlier: torch.Tensor
) -> torch.Tensor:
    """Δ [d, m] = R Kᵀ (λC + K Kᵀ + P Pᵀ)⁻¹, for keys K [m, E] and residuals R [d, E].

    P [m, any] holds the keys of earlier edits, whose outputs are to stay as they are. By the Woodbury identity the
    only system to solve is as large as the number of edits.
    """
    every = torch.cat([keys, earlier], dim=1)
    spread = torch.cholesky_solve(every, factor) / weight
    gram = every.T @ spread
    gram.diagonal().add_(1)
    return residuals @ torch.linalg.solve(gram, spread.T)[: keys.shape[1]]
