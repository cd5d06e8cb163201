"""Which weights to remove, and how to make up for them. W is [out, in], and a layer's inputs X are [in, tokens]."""

import torch

from evenhand.errors import MethodError

Pattern = tuple[int, int]  # N:M keeps N of every M consecutive inputs
Sparsity = float | Pattern

BLOCK = 128
MOST_DAMPING = 10.0


def lowest(scores: torch.Tensor, sparsity: Sparsity) -> torch.Tensor:
    """Whether each score is among the lowest of its row, or of its group of M. Ties go by position."""
    if isinstance(sparsity, tuple):
        rows, count = scores.reshape(-1, sparsity[1]), sparsity[1] - sparsity[0]
    else:
        rows, count = scores, int(sparsity * scores.shape[1] + 1e-9)
    chosen = rows.argsort(dim=1, stable=True)[:, :count]
    return torch.zeros_like(rows, dtype=torch.bool).scatter_(1, chosen, True).view(scores.shape)


def lowest_of_all(scores: torch.Tensor, sparsity: Sparsity) -> torch.Tensor:
    """Mark the lowest scores of the whole matrix. An N:M pattern still applies to each group of M."""
    return lowest(scores.reshape(1, -1), sparsity).view(scores.shape)


def magnitude(weight: torch.Tensor, sparsity: Sparsity) -> torch.Tensor:
    return weight.masked_fill(lowest_of_all(weight.abs(), sparsity), 0)


def wanda(weight: torch.Tensor, squares: torch.Tensor, sparsity: Sparsity) -> torch.Tensor:
    """Sun et al. 2024: in each row, remove the lowest |W_ij|·‖X_j‖. `squares` [in] is ‖X_j‖²."""
    return weight.masked_fill(lowest(weight.abs() * squares.sqrt(), sparsity), 0)


def inverse_factor(hessian: torch.Tensor, damping: float) -> tuple[torch.Tensor, float]:
    """U with UᵀU = (H + damping·mean(diag H)·I)⁻¹, and the damping, raised tenfold until that exists."""
    identity = torch.eye(len(hessian), dtype=torch.float64, device=hessian.device)
    while damping <= MOST_DAMPING:
        lower, failed = torch.linalg.cholesky_ex(hessian.double() + damping * hessian.diagonal().mean() * identity)
        if not failed:
            upper, failed = torch.linalg.cholesky_ex(torch.cholesky_inverse(lower), upper=True)
            if not failed:
                return upper, damping
        damping *= 10
    raise MethodError("A layer's inputs are too degenerate to invert. Use more calibration text, or method=wanda.")


def sparsegpt(
    weight: torch.Tensor, hessian: torch.Tensor, sparsity: Sparsity, damping: float
) -> tuple[torch.Tensor, float]:
    """Frantar and Alistarh 2023: remove the lowest w²/U_jj², and pass each error on to the later columns.

    `hessian` [in, in] is XXᵀ. Also returns the damping that was used.
    """
    dead = hessian.diagonal() == 0
    weight = weight.double().masked_fill(dead, 0)
    factor, damping = inverse_factor(hessian + torch.diag(dead.to(hessian.dtype)), damping)
    span = sparsity[1] if isinstance(sparsity, tuple) else BLOCK  # the columns that are masked together
    width = max(span, BLOCK - BLOCK % span)
    for start in range(0, weight.shape[1], width):
        part = slice(start, start + width)
        columns, local = weight[:, part].T.contiguous(), factor[part, part]  # [columns, out], so that each is one run
        errors = torch.zeros_like(columns)
        for j in range(len(columns)):
            if j % span == 0:
                ahead = columns[j : j + span].T / local.diagonal()[j : j + span]
                removed = lowest_of_all(ahead.square(), sparsity).T
            errors[j] = columns[j] * removed[j % span] / local[j, j]
            columns[j].masked_fill_(removed[j % span], 0)
            columns[j + 1 :].addr_(local[j, j + 1 :], errors[j], alpha=-1)
        weight[:, part] = columns.T
        weight[:, start + width :] -= errors.T @ factor[part, start + width :]
    return weight, damping
