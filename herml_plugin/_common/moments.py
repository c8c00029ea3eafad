"""The table of all sets' models, and the simplest: a mean and its covariance's eigenpairs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Kernels,
    SetModeler,
    SetModels,
    Sets,
    Spool,
    in_waves,
    require_memory,
)

from .._numerics.logm import principal_axes

_SETS_A_TASK = 4
_BATCHES_A_WAVE = 8
_SHARE_A_WAVE = 1 / 64  # of the memory limit, in frames
_LARGEST_WAVE = 2**28  # bytes

SMALLER_FRAMES = "Use a smaller --size, a network as --encoder, or --features"
RAGGED_MOMENTS = ("axes", "variances")


def tabulate(
    describe: Callable[[Floats], Mapping[str, Any]],
    sets: Sets,
    ctx: Context,
    ragged: Collection[str] = (),
    kernels: Kernels | None = None,
) -> SetModels:
    """Describe every set. The `ragged` fields differ in length from set to set."""
    return tabulate_in_batches(partial(map, describe), sets, ctx, ragged, kernels)


def tabulate_in_batches(
    describe: Callable[[Sets], Iterable[Mapping[str, Any]]],
    sets: Sets,
    ctx: Context,
    ragged: Collection[str] = (),
    kernels: Kernels | None = None,
    large: bool = False,
) -> SetModels:
    """As `tabulate`, for a function of several sets. A GPU gains from `large` batches."""
    set_size = 8 * sets.dimension * sum(sets.frame_counts) / len(sets)
    wave_size = min(_SHARE_A_WAVE * ctx.memory_limit, _LARGEST_WAVE)
    sets_a_task = max(1, int(wave_size / _BATCHES_A_WAVE / set_size)) if large else _SETS_A_TASK
    starts = range(0, len(sets), sets_a_task)
    tasks = [sets.take(range(start, min(start + sets_a_task, len(sets)))) for start in starts]
    wave = max(2, int(wave_size / (sets_a_task * set_size)))
    fields: dict[str, Any] = {}
    with ctx.progress("Set models", len(sets)) as advance:

        def describe_some(some: Sets) -> list[Mapping[str, Any]]:
            descriptions = list(describe(some))
            advance(len(some))
            return descriptions

        for descriptions in in_waves(partial(ctx.map, describe_some), tasks, wave):
            for name, value in (field for each in descriptions for field in each.items()):
                if name not in fields:
                    fields[name] = Spool(ctx) if name in ragged else []
                fields[name].append(value)
    return SetModels(
        {name: f.ragged() if name in ragged else np.array(f) for name, f in fields.items()}, kernels
    )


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
