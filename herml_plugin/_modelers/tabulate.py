"""From a function of one set to the table of all sets."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Kernels, SetModels, Sets


def tabulate(
    describe: Callable[[Floats], Mapping[str, Any]],
    sets: Sets,
    ctx: Context,
    ragged: Collection[str] = (),
    kernels: Kernels | None = None,
) -> SetModels:
    """Describe every set. The `ragged` fields differ in length from set to set."""
    with ctx.progress("Set models", len(sets)) as advance:

        def describe_one(index: int) -> Mapping[str, Any]:
            description = describe(sets[index])
            advance(1)
            return description

        descriptions = ctx.map(describe_one, range(len(sets)))
    fields = {name: [each[name] for each in descriptions] for name in descriptions[0]}
    return SetModels(
        {name: items if name in ragged else np.array(items) for name, items in fields.items()},
        kernels,
    )
