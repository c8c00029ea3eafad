"""A set as the linear subspace that best fits its uncentred frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels, Sets

from .._matchers.pairwise import require_same_dimension
from .tabulate import tabulate

# Singular values below this share of the largest are rounding, as float32 features have it.
_NOISE = 1e-6
_SETS_AT_ONCE = 64


def ranks_of(subspaces: Floats) -> Indices:
    ranks: Indices = subspaces.any(axis=2).sum(axis=1)
    return ranks


def orthonormalised(spans: Floats) -> Floats:
    """Leading singular vectors of each (..., n, d) matrix, with zero rows beyond its rank."""
    _, values, directions = np.linalg.svd(spans, full_matrices=False)
    bases: Floats = directions * (values > _NOISE * values[..., :1])[..., None]
    return bases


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
class SubspaceModeler:
    dimensions: int

    kernels = ProjectionKernel()

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        return tabulate(self._describe, Sets(sets), ctx, kernels=self.kernels)

    def _describe(self, frames: Floats) -> dict[str, Floats]:
        # Two subspaces of more than half the dimensions always share directions.
        subspace = np.zeros((min(self.dimensions, frames.shape[1] // 2 or 1), frames.shape[1]))
        basis = orthonormalised(frames)[: len(subspace)]
        subspace[: len(basis)] = basis
        return {"subspace": subspace}
