"""The mutual subspace method's similarity."""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels

_BLOCK = 64


class SubspaceMatcher:
    """The mean squared canonical correlation: |Y1 Y2'|^2 over the smaller rank."""

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return SetModels({"subspace": models.field("subspace")})

    def score(
        self, probes: SetModels, templates: SetModels, ctx: Context, pairs: Indices | None = None
    ) -> Floats:
        left, right = probes.field("subspace"), templates.field("subspace")

        def against_all(block: Floats) -> Floats:
            sums: Floats = np.square(np.tensordot(block, right, (2, 2))).sum(axis=(1, 3))
            return sums

        def listed(block: Indices) -> Floats:
            overlaps = left[block[:, 0]] @ right[block[:, 1]].transpose(0, 2, 1)
            sums: Floats = np.square(overlaps).sum(axis=(1, 2))
            return sums

        if pairs is None:
            sums = ctx.map_here(against_all, np.array_split(left, len(left) // _BLOCK + 1))
            angles = np.minimum.outer(_ranks(left), _ranks(right))
        else:
            sums = ctx.map_here(listed, np.array_split(pairs, len(pairs) // _BLOCK + 1))
            angles = np.minimum(_ranks(left)[pairs[:, 0]], _ranks(right)[pairs[:, 1]])
        scores: Floats = np.concatenate(sums) / np.maximum(angles, 1)
        return scores


def _ranks(subspaces: Floats) -> Indices:
    ranks: Indices = subspaces.any(axis=2).sum(axis=1)
    return ranks
