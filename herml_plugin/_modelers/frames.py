"""A set as its frames."""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Ragged, SetModels, Sets, require_memory

from .moments import SMALLER_FRAMES


def require_room_for_frames(frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
    # A learner's output and a matcher's templates are each one more copy, with a Gram matrix.
    values = sum(count * (3 * dimension + count) for count in frame_counts)
    require_memory(ctx, 8.0 * values, "The frames", SMALLER_FRAMES)


def in_standard_order(frames: Floats) -> Floats:
    """The frames sorted, so that nothing done with them depends on the order they came in."""
    return frames[np.lexsort(frames.T)]


class FramesModeler:
    require_room = staticmethod(require_room_for_frames)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_frames(sets.frame_counts, sets.dimension, ctx)
        lengths = np.array(sets.frame_counts, dtype=np.intp)
        frames = Ragged.split(np.empty((lengths.sum(), sets.dimension)), lengths)
        for index, place in enumerate(frames):
            place[:] = in_standard_order(sets[index])
        return SetModels({"frames": frames, "mean": np.array([f.mean(axis=0) for f in frames])})
