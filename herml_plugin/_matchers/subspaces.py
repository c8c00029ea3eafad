"""Similarities from the canonical correlations of two subspaces."""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels

from .._modelers.subspace import ranks_of
from .pairwise import require_same_dimension

_PAIRS_AT_ONCE = 2048


class SubspaceMatcher:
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


class CanonicalMatcher(SubspaceMatcher):
    """The mean canonical correlation, not squared."""

    def _sums(self, overlaps: Floats) -> Floats:
        sums: Floats = np.linalg.svd(overlaps, compute_uv=False).sum(axis=-1)
        return sums
