"""From a function of one set to the table of all sets."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Kernels, SetModels, Sets, Spool, in_waves

_SETS_A_TASK = 4
_BATCHES_A_WAVE = 8
_SHARE_A_WAVE = 1 / 64  # of the memory limit, in frames
_LARGEST_WAVE = 2**28  # bytes


def tabulate(
    describe: Callable[[Floats], Mapping[str, Any]],
    sets: Sets,
    ctx: Context,
    ragged: Collection[str] = (),
    kernels: Kernels | None = None,
) -> SetModels:
    """Describe every set. The `ragged` fields differ in length from set to set."""
    return _table(partial(map, describe), _SETS_A_TASK, sets, ctx, ragged, kernels)


def tabulate_in_batches(
    describe: Callable[[Sets], Iterable[Mapping[str, Any]]],
    sets: Sets,
    ctx: Context,
    ragged: Collection[str] = (),
    kernels: Kernels | None = None,
) -> SetModels:
    """As `tabulate`, for a function that gains from taking many sets at once."""
    set_size = 8 * sets.dimension * sum(sets.frame_counts) / len(sets)
    count = max(1, int(_wave_size(ctx) / _BATCHES_A_WAVE / set_size))
    return _table(describe, count, sets, ctx, ragged, kernels)


def _wave_size(ctx: Context) -> float:
    return min(_SHARE_A_WAVE * ctx.memory_limit, _LARGEST_WAVE)


def _table(
    describe: Callable[[Sets], Iterable[Mapping[str, Any]]],
    sets_a_task: int,
    sets: Sets,
    ctx: Context,
    ragged: Collection[str],
    kernels: Kernels | None,
) -> SetModels:
    starts = range(0, len(sets), sets_a_task)
    tasks = [sets.take(range(start, min(start + sets_a_task, len(sets)))) for start in starts]
    task_size = 8 * sets.dimension * sum(sets.frame_counts) / len(tasks)
    wave = max(2, int(_wave_size(ctx) / task_size))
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
