"""The distance between convex hulls (Cevikalp and Triggs, CVPR 2010)."""

from dataclasses import dataclass

from herml_protocols.hookspecs import Context, Floats, SetModels

from .._common.frames import packed_frames, with_grams
from .._common.pairwise import PairwiseMatcher
from .._numerics.frame_distances import (
    convex_distances,
)


@dataclass(frozen=True)
class ConvexHullMatcher(PairwiseMatcher):
    cap: float

    vectors_field = "frames"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return with_grams(models.floats("frames"), ctx)

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        return convex_distances(packed_frames(probe), packed_frames(templates), self.cap)
