"""The distances between affine hulls and between convex hulls (Cevikalp and Triggs, CVPR 2010)."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels

from .._common.frames import packed_frames, with_grams
from .._common.pairwise import PairwiseMatcher
from .._numerics.affine import affine_distances
from .._numerics.frame_distances import convex_distances
from .._numerics.packed import packed


@dataclass(frozen=True)
class AffineHullMatcher(PairwiseMatcher):
    energy: float

    vectors_field = "hull"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        moments = map(models.floats, ("mean", "axes", "variances"))
        return SetModels({"hull": list(map(self._hull, *moments))})

    def _hull(self, mean: Floats, axes: Floats, variances: Floats) -> Floats:
        totals = np.cumsum(variances)
        rank = np.searchsorted(totals, self.energy * totals[-1]) + 1 if totals[-1] else 0
        # Two hulls that span the space together always meet.
        kept = axes[: min(rank, (len(mean) - 1) // 2)]
        return np.vstack([mean - (kept @ mean) @ kept, kept])

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        return affine_distances(probe.field("hull")[0], packed(templates.field("hull")))


@dataclass(frozen=True)
class ConvexHullMatcher(PairwiseMatcher):
    cap: float

    vectors_field = "frames"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return with_grams(models.floats("frames"), ctx)

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        return convex_distances(packed_frames(probe), packed_frames(templates), self.cap)
