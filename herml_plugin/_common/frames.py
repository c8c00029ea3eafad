"""A set as its frames, and what the methods that compare frames share."""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    Ragged,
    SetModeler,
    SetModels,
    Sets,
    require_memory,
)

from .._numerics.frame_distances import (
    FrameSets,
)
from .._numerics.packed import packed
from .moments import SMALLER_FRAMES
from .pairwise import PairwiseMatcher
from .vectors import squared_lengths


def require_room_for_frames(frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
    # A learner's output and a matcher's templates are each one more copy, with a Gram matrix.
    values = sum(count * (3 * dimension + count) for count in frame_counts)
    require_memory(ctx, 8.0 * values, "The frames", SMALLER_FRAMES)


def in_standard_order(frames: Floats) -> Floats:
    """The frames sorted, so that nothing done with them depends on the order they came in."""
    return frames[np.lexsort(frames.T)]


class FramesModeler(SetModeler):
    require_room = staticmethod(require_room_for_frames)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_frames(sets.frame_counts, sets.dimension, ctx)
        lengths = np.array(sets.frame_counts, dtype=np.intp)
        frames = Ragged.split(np.empty((lengths.sum(), sets.dimension)), lengths)
        for index, place in enumerate(frames):
            place[:] = in_standard_order(sets[index])
        return SetModels({"frames": frames, "mean": np.array([f.mean(axis=0) for f in frames])})


def stacked_starts(items: Ragged) -> Indices:
    """Where each item starts in `items.stacked()`."""
    return np.cumsum(items.lengths) - items.lengths


def draw_frames(frames: Ragged, sets: Indices, random: np.random.Generator) -> Indices:
    """One frame of each of these sets, as a row of `frames.values`."""
    rows: Indices = frames.starts[sets] + random.integers(frames.lengths[sets])
    return rows


def draw_sets(frames: Ragged, count: int, random: np.random.Generator) -> Indices:
    """(count, 2) sets, each as likely as it is long, so that all frames are equally likely."""
    return random.choice(len(frames), (count, 2), p=frames.lengths / frames.lengths.sum())


def sampled_distances(models: SetModels, count: int, seed: int) -> Floats:
    """The squared distances of random pairs of frames."""
    frames, random = models.floats("frames"), np.random.default_rng(seed)
    first, second = draw_frames(frames, draw_sets(frames, count, random), random).T
    return squared_lengths(frames.values[first] - frames.values[second])


def with_grams(sets: Sequence[Floats], ctx: Context, **more: Floats) -> SetModels:
    grams = ctx.map_here(lambda frames: (frames @ frames.T).ravel(), sets)
    return SetModels({"frames": sets, "grams": grams, **more})


def packed_frames(models: SetModels) -> FrameSets:
    return FrameSets(packed(models.floats("frames")), packed(models.field("grams")))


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
