"""A set as the subspace that best fits its uncentred frames; its kernel and matcher."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    Matcher,
    SetModeler,
    SetModels,
    Sets,
    require_memory,
)

from .moments import SMALLER_FRAMES, tabulate
from .pairwise import require_same_dimension

# Singular values below this share of the largest are rounding, as float32 features have it.
_NOISE = 1e-6
_SETS_AT_ONCE = 64

_PAIRS_AT_ONCE = 2048


def ranks_of(subspaces: Floats) -> Indices:
    ranks: Indices = subspaces.any(axis=2).sum(axis=1)
    return ranks


def orthonormalised(spans: Floats) -> Floats:
    """Leading singular vectors of each (..., n, d) matrix, with zero rows beyond its rank."""
    _, values, directions = np.linalg.svd(spans, full_matrices=False)
    bases: Floats = directions * (values > _NOISE * values[..., :1])[..., None]
    return bases


def _rank(wanted: int, dimension: int) -> int:
    # Two subspaces of more than half the dimensions always share directions.
    return min(wanted, dimension // 2 or 1)


def subspace_of(frames: Floats, dimensions: int) -> Floats:
    """The frames' leading singular vectors, with zero rows beyond their rank."""
    subspace = np.zeros((_rank(dimensions, frames.shape[1]), frames.shape[1]))
    basis = orthonormalised(frames)[: len(subspace)]
    subspace[: len(basis)] = basis
    return subspace


class ProjectionKernel:
    """|Y1 Y2'|^2, the sum of the squared canonical correlations."""

    fields: ClassVar = {"projection": ("subspace",)}

    def __call__(
        self, rows: SetModels, columns: SetModels, names: Sequence[str], ctx: Context
    ) -> Floats:
        left, right = rows.floats("subspace"), columns.floats("subspace")
        require_same_dimension(left.shape[2], right.shape[2])

        def against_all(block: Floats) -> Floats:
            sums: Floats = np.square(np.tensordot(block, right, (2, 2))).sum(axis=(1, 3))
            return sums

        blocks = np.array_split(left, len(left) // _SETS_AT_ONCE + 1)
        return np.concatenate(ctx.map_here(against_all, blocks))[None]


@dataclass(frozen=True)
class SubspaceModeler(SetModeler):
    dimensions: int

    kernels = ProjectionKernel()

    def require_room(self, frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
        size = 8.0 * len(frame_counts) * _rank(self.dimensions, dimension) * dimension
        require_memory(ctx, size, "The subspaces", SMALLER_FRAMES)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        self.require_room(sets.frame_counts, sets.dimension, ctx)
        return tabulate(self._describe, sets, ctx, kernels=self.kernels)

    def _describe(self, frames: Floats) -> dict[str, Floats]:
        return {"subspace": subspace_of(frames, self.dimensions)}


class SubspaceMatcher(Matcher):
    """The mean squared canonical correlation: |Y1 Y2'|^2 over the smaller rank."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return SetModels({"subspace": models.floats("subspace")})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        left, right = probes.floats("subspace"), templates.floats("subspace")
        require_same_dimension(left.shape[2], right.shape[2])

        def against_all(block: Floats) -> Floats:
            return self._sums(np.tensordot(block, right, (2, 2)).swapaxes(1, 2))

        def listed(block: Indices) -> Floats:
            return self._sums(left[block[:, 0]] @ right[block[:, 1]].swapaxes(1, 2))

        if pairs is None:
            count = min(len(left), len(left) * len(right) // (8 * _PAIRS_AT_ONCE)) or 1
            sums = ctx.map_here(against_all, np.array_split(left, count))
            angles = np.minimum.outer(ranks_of(left), ranks_of(right))
        else:
            sums = ctx.map_here(listed, np.array_split(pairs, 8 * len(pairs) // _PAIRS_AT_ONCE + 1))
            angles = np.minimum(ranks_of(left)[pairs[:, 0]], ranks_of(right)[pairs[:, 1]])
        scores: Floats = np.concatenate(sums) / np.maximum(angles, 1)
        return scores

    def _sums(self, overlaps: Floats) -> Floats:
        sums: Floats = np.square(overlaps).sum(axis=(-2, -1))
        return sums
