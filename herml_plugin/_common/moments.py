"""A set as its mean and the eigenpairs of its covariance."""

from collections.abc import Sequence
from typing import Any

from herml_protocols.hookspecs import Context, Floats, SetModeler, SetModels, Sets, require_memory

from .._numerics.logm import principal_axes
from .tabulate import tabulate

SMALLER_FRAMES = "Use a smaller --size, a network as --encoder, or --features"
RAGGED_MOMENTS = ("axes", "variances")


def moments(frames: Floats) -> dict[str, Any]:
    mean = frames.mean(axis=0)
    axes, variances = principal_axes(frames - mean, mean)
    return {"mean": mean, "axes": axes, "variances": variances, "count": len(frames)}


def require_room_for_axes(frame_counts: Sequence[int], dimension: int, ctx: Context) -> None:
    ranks = [min(count, dimension) for count in frame_counts]
    values = sum(rank * (dimension + rank) for rank in ranks)
    require_memory(ctx, 8 * values, "The set models", SMALLER_FRAMES, spooled=True)


class MomentsModeler(SetModeler):
    require_room = staticmethod(require_room_for_axes)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_axes(sets.frame_counts, sets.dimension, ctx)
        return tabulate(moments, sets, ctx, RAGGED_MOMENTS)
