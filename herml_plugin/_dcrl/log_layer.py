"""From a set's features h to log(C + ridge I), with a backward pass of its own.

The generic backward pass of `eigh` divides by the gaps between eigenvalues, and the ridge makes at
least d - n + 1 of them equal. The Daleckii-Krein form has no such division.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

RIDGE = 1e-3


class _MatrixLog(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        ctx.save_for_backward(values, vectors)
        logarithm: Tensor = (vectors * values.log()) @ vectors.T
        return logarithm

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        """U (F * U'GU) U', where F_ab = (log s_a - log s_b)/(s_a - s_b), or its limit 1/s_b."""
        values, vectors = ctx.saved_tensors
        gaps = (values[:, None] - values) / values
        slopes = torch.where(gaps == 0, 1.0, gaps.log1p() / gaps) / values
        rotated = vectors.T @ (upstream + upstream.T) @ vectors / 2
        gradient: Tensor = vectors @ (slopes * rotated) @ vectors.T
        return gradient


def log_covariance(features: Tensor) -> Tensor:
    """(d, d) in float64, from (n, d). The ridge and its floors are those of the set modelers."""
    features = features.double()
    mean = features.mean(dim=0)
    covariance = (features - mean).T @ (features - mean) / max(len(features) - 1, 1)
    ridge = torch.maximum(RIDGE * covariance.trace(), 1e-6 * (mean @ mean)).clamp(min=1e-12)
    identity = torch.eye(len(mean), dtype=features.dtype, device=features.device)
    logarithm: Tensor = _MatrixLog.apply(covariance + ridge * identity)  # type: ignore[no-untyped-call]
    return logarithm


def log_vector(features: Tensor) -> Tensor:
    """The upper triangle of log C less its trace, weighted so as to keep Frobenius distances."""
    logarithm, size = log_covariance(features), features.shape[1]
    rows, columns = torch.triu_indices(size, size, 1, device=features.device)
    diagonal = logarithm.diagonal()
    return torch.cat([diagonal - diagonal.mean(), 2**0.5 * logarithm[rows, columns]])
