"""Matchers that compare sets frame by frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels

from .._numerics.frame_distances import (
    FrameSets,
    convex_distances,
    discrepancy_distances,
    joint_gram,
    regularised_distances,
    regularised_weights,
)
from .._numerics.packed import packed
from .pairwise import PairwiseMatcher
from .vectors import squared_lengths, unit_rows


def _with_grams(sets: Sequence[Floats], ctx: Context, **more: Floats) -> SetModels:
    grams = ctx.map_here(lambda frames: (frames @ frames.T).ravel(), sets)
    return SetModels({"frames": sets, "grams": grams, **more})


def _compiled(models: SetModels) -> FrameSets:
    return FrameSets(packed(models.floats("frames")), packed(models.field("grams")))


class DiscrepancyMatcher(PairwiseMatcher):
    """The squared maximum mean discrepancy under exp(-|x - y|^2 / width).

    Without a field `width`, or where it is 0, each pair takes its own median squared distance.
    """

    vectors_field = "frames"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        widths = models.floats("width") if "width" in models else np.zeros(len(models))
        return _with_grams(models.floats("frames"), ctx, width=widths)

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        width = float(probe.floats("width")[0])
        return discrepancy_distances(_compiled(probe), _compiled(templates), width)


@dataclass(frozen=True)
class ConvexHullMatcher(PairwiseMatcher):
    cap: float

    vectors_field = "frames"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return _with_grams(models.floats("frames"), ctx)

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        return convex_distances(_compiled(probe), _compiled(templates), self.cap)


@dataclass(frozen=True)
class RegularisedHullMatcher(PairwiseMatcher):
    """|z|^2, for z = sqrt(|X|_* + |Y|_*) (X a - Y b) between hulls of unit-length frames."""

    l1: float
    l2: float

    vectors_field = "frames"
    directed = True

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        sets = [unit_rows(frames) for frames in models.floats("frames")]
        norms = ctx.map_here(lambda frames: np.linalg.norm(frames, "nuc"), sets)
        return _with_grams(sets, ctx, nuclear_norm=np.array(norms))

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        norms: Floats = probe.field("nuclear_norm") + templates.field("nuclear_norm")
        return norms * regularised_distances(
            _compiled(probe), _compiled(templates), self.l1, self.l2
        )

    def difference(self, templates: SetModels, first: int, second: int) -> Floats:
        """z itself."""
        sets, frames, norms = (
            _compiled(templates),
            *map(templates.field, ("frames", "nuclear_norm")),
        )
        count = len(frames[first])
        weights = regularised_weights(
            joint_gram(sets, first, sets, second), count, self.l1, self.l2
        )
        gap: Floats = weights[:count] @ frames[first] + weights[count:] @ frames[second]
        return gap * float(np.sqrt(norms[first] + norms[second]))


class NearestFrameMatcher(PairwiseMatcher):
    """The least squared distance between two frames.

    Where a field `averaged` is true, the mean of each probe frame's least.
    """

    vectors_field = "frames"
    directed = True

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        frames = models.floats("frames")
        averaged = models.field("averaged") if "averaged" in models else np.zeros(len(models), bool)
        squares = list(map(squared_lengths, frames))
        return SetModels({"frames": frames, "squares": squares, "averaged": averaged})

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        frames = templates.floats("frames")
        gaps = templates.field("squares").stacked() - 2 * (
            probe.floats("frames")[0] @ frames.stacked().T
        )
        least = np.minimum.reduceat(gaps, np.cumsum(frames.lengths) - frames.lengths, axis=1)
        least += probe.field("squares")[0][:, None]
        distances: Floats = least.mean(axis=0) if probe.field("averaged")[0] else least.min(axis=0)
        return distances
