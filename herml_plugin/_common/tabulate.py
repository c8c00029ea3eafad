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
