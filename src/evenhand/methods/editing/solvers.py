"""The weight update that maps keys to residuals. Pure float64 tensor maths.

Each editor gives directions X [E, m] for keys K [m, E], and the update for residuals R [d, E] is Δ = R X. Row e of X
and column e of R are thus edit e's own part of it. `earlier` [m, any] holds the keys of earlier edits, whose outputs
are to stay as they are; S is the sum of their outer products.
"""

import torch

# Added to C's diagonal, as a share of its mean: C is singular with few tokens, and poor until there are many.
RIDGE = 1e-2


def factorise(moment: torch.Tensor) -> torch.Tensor:
    """The Cholesky factor [m, m] of the key statistics C, with the ridge."""
    moment = moment.to(torch.float64, copy=True)
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())
    return torch.linalg.cholesky(moment)


def weight_for_share(factor: torch.Tensor, keys: torch.Tensor, share: float) -> float:
    """The λ at which a lone MEMIT edit with the median of `keys` writes `share` of its residual.

    That share is a / (1 + a), with a = kᵀ(λC)⁻¹k.
    """
    rarity = (keys * torch.cholesky_solve(keys, factor)).sum(0)
    return float(rarity.median()) * (1 - share) / share


def memit_directions(factor: torch.Tensor, weight: float, keys: torch.Tensor, earlier: torch.Tensor) -> torch.Tensor:
    """X = Kᵀ (λC + K Kᵀ + S)⁻¹."""
    every = torch.cat([keys, earlier], dim=1)
    return _woodbury(every, torch.cholesky_solve(every, factor) / weight)[: keys.shape[1]]


def null_space(moment: torch.Tensor, threshold: float | None) -> tuple[torch.Tensor, torch.Tensor]:
    """U₀ [m, n], the eigenvectors of C with eigenvalues below `threshold`, and all eigenvalues [m], rising.

    With no threshold, U₀ is the lower half.
    """
    values, vectors = torch.linalg.eigh(moment.double())
    count = len(values) // 2 if threshold is None else int((values < threshold).sum())
    return vectors[:, :count].clone(), values


def penalty_for_share(basis: torch.Tensor, keys: torch.Tensor, share: float) -> float:
    """Return the ρ at which a lone AlphaEdit edit with the median of `keys` writes `share` of its residual.

    That share is a / (1 + a), with a = ‖U₀ᵀk‖² / ρ.
    """
    return float((basis.T @ keys).square().sum(0).median()) * (1 - share) / share


def alphaedit_directions(
    basis: torch.Tensor, penalty: float, keys: torch.Tensor, earlier: torch.Tensor
) -> torch.Tensor:
    """Xᵀ = (P (K Kᵀ + S) + ρI)⁻¹ P K, with the projection P = U₀U₀ᵀ."""
    every = torch.cat([keys, earlier], dim=1)
    return _woodbury(every, basis @ (basis.T @ every) / penalty)[: keys.shape[1]]


def _woodbury(keys: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
    """(I + KᵀG)⁻¹ Gᵀ. In this form the only system to solve is as large as the number of edits, not as m."""
    gram = keys.T @ spread
    gram.diagonal().add_(1)
    return torch.linalg.solve(gram, spread.T)
