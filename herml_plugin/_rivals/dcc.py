"""Discriminant canonical correlations (Kim, Kittler and Cipolla, TPAMI 2007)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh

from herml_protocols.hookspecs import Context, Floats, HermlError, Indices, SetModels, Supervision

from .._common.learning import MetricBuilder, StoredMetric, TwoStepLearner
from .._common.pairwise import require_same_dimension
from .._common.subspaces import SubspaceMatcher, orthonormalised

_ROUNDS = 10
_PAIRS_AT_ONCE = 1024
_NOISE = 1e-9
# Keeps both scatters invertible where pairs are few, as a share of their mean eigenvalue.
_RIDGE = 1e-4


class CanonicalMatcher(SubspaceMatcher):
    """The mean canonical correlation, not squared."""

    def _sums(self, overlaps: Floats) -> Floats:
        sums: Floats = np.linalg.svd(overlaps, compute_uv=False).sum(axis=-1)
        return sums


@dataclass(frozen=True, eq=False)
class SubspaceMap(StoredMetric):
    matrix: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        subspaces = models.floats("subspace")
        require_same_dimension(subspaces.shape[2], len(self.matrix))
        return SetModels({"subspace": orthonormalised(subspaces @ self.matrix)})


class DccLearner(TwoStepLearner):
    takes_pairs = True
    metric_type = SubspaceMap

    def __init__(self, rank: int, max_pairs: int, **setting: Any) -> None:
        super().__init__(**setting)
        self._rank, self._max_pairs = rank, max_pairs

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        subspaces = models.floats("subspace")
        least = 2 * subspaces.shape[1]  # in fewer dimensions, any two subspaces meet
        if self._rank < least:
            raise HermlError(f"Option rank must be at least {least}, twice a subspace's dimension.")
        rows = subspaces.reshape(-1, subspaces.shape[2])
        values, vectors = np.linalg.eigh(rows.T @ rows)
        rank = min(self._rank, max(1, int(np.sum(values > _NOISE * values[-1]))))
        axes = vectors[:, -rank:]
        matrix = axes @ _transformation(subspaces @ axes, *self._pairs(supervision, ctx.seed), ctx)
        return lambda kept: SubspaceMap(matrix[:, : max(least, round(kept * rank))].copy())

    def _pairs(self, supervision: Supervision, seed: int) -> tuple[Indices, Indices]:
        """The same-person pairs and the others, each kind cut to a sample of `max_pairs`."""
        pairs, same = supervision.as_pairs()
        random = np.random.default_rng(seed)
        similar, dissimilar = (random.permutation(pairs[kind]) for kind in (same, ~same))
        return similar[: self._max_pairs], dissimilar[: self._max_pairs]


def _transformation(
    subspaces: Floats, similar: Indices, dissimilar: Indices, ctx: Context
) -> Floats:
    """T, with columns of unit length, the most discriminant first."""
    size = subspaces.shape[2]
    matrix, best = np.eye(size), -np.inf
    for _ in range(_ROUNDS):
        within, between = (
            canonical_scatter(subspaces, matrix, pairs, ctx) for pairs in (similar, dissimilar)
        )
        ridge = _RIDGE * (np.trace(within + between) / size or 1.0) * np.eye(size)
        values, vectors = eigh(between + ridge, within + ridge)
        if (log_det := np.log(values).sum()) < best:
            break
        matrix, best = (vectors / np.linalg.norm(vectors, axis=0))[:, ::-1], log_det
    return matrix


def canonical_scatter(subspaces: Floats, matrix: Floats, pairs: Indices, ctx: Context) -> Floats:
    """The mean D'D, where D holds the differences of a pair's canonical vectors under T."""
    left, values, bases = np.linalg.svd(subspaces @ matrix, full_matrices=False)
    scales = np.divide(1, values, out=np.zeros_like(values), where=values > _NOISE * values[:, :1])
    normalised = scales[..., None] * (left.swapaxes(1, 2) @ subspaces)  # Z, with Z T orthonormal
    bases *= scales[..., None] > 0

    def scatter(block: Indices) -> Floats:
        i, j = block.T
        u, cosines, v = np.linalg.svd(bases[i] @ bases[j].swapaxes(1, 2))
        gaps = u.swapaxes(1, 2) @ normalised[i] - v @ normalised[j]
        rows: Floats = gaps[cosines > _NOISE]  # the rest are padding
        return rows.T @ rows

    blocks = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    total: Floats = np.sum(ctx.map_here(scatter, blocks), axis=0)
    return total / len(pairs)
