"""The log-covariance layer, and the two schemes' losses on it.

The generic backward pass of `eigh` divides by the gaps between eigenvalues, and the ridge makes at
least d - n + 1 of them equal. The Daleckii-Krein form has no such division.

The losses take the logarithms as centred unit vectors. On the raw ones, graph embedding gains
without limit by scaling, or collapses.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import cross_entropy, normalize, one_hot

RIDGE = 1e-3

_SCALE = 16.0
_MARGIN = 0.2
_RIVALS = 10
_ORTHOGONAL = 2.0  # the squared distance of unit vectors at a right angle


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


def set_vectors(features: Tensor, lengths: list[int]) -> Tensor:
    """One unit vector for each run of frames, centred on the batch.

    The logarithms are taken on the host. Folds train in threads, and PyTorch fails if two threads
    load CUDA's solvers at once.
    """
    vectors = torch.stack([log_vector(each) for each in features.cpu().split(lengths)])  # type: ignore[no-untyped-call]
    return normalize(vectors - vectors.mean(dim=0), eps=1e-3).to(features)


def softmax_loss(
    vectors: Tensor, weights: Tensor, people: Tensor, margin: float = _MARGIN
) -> Tensor:
    """Softmax regression on cosines, in which the right person must lead by a margin."""
    cosines = normalize(vectors, eps=1e-3) @ normalize(weights).T
    return cross_entropy(_SCALE * (cosines - margin * one_hot(people, len(weights))), people)


def squared_distances(vectors: Tensor) -> Tensor:
    squares = vectors.square().sum(dim=1)
    return squares[:, None] + squares - 2 * vectors @ vectors.T


def affinities(distances: Tensor, mates: Tensor, rivals: Tensor, heat: bool) -> Tensor:
    """A: positive for mates, and negative where either set is among the other's nearest rivals.

    Each sign sums to 4, and rivals beyond a right angle are left alone.
    """
    ranks = distances.masked_fill(~rivals, torch.inf).argsort(dim=1).argsort(dim=1)
    near = rivals & (torch.minimum(ranks, ranks.T) < _RIVALS)
    weights = torch.exp(-distances / distances.mean().clamp(min=1e-9) * heat)
    pull, push = (each / each.sum().clamp(min=1e-9) for each in (weights * mates, weights * near))
    return 4 * (pull - push * (distances < _ORTHOGONAL))


def graph_loss(distances: Tensor, affinity: Tensor) -> Tensor:
    """Eq. S2, with A a constant."""
    return (affinity * distances).sum() / 4
