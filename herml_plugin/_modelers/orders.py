"""A set as its statistics of order one, two and three: m, C and their Kronecker product."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels, Sets

from .._matchers.pairwise import require_same_dimension
from .._numerics.assembly import Factors, inner_products
from .moments import RAGGED_MOMENTS, moments, require_room_for_axes
from .tabulate import tabulate

ORDERS = ("first", "second", "third")


class OrderKernels:
    """m1'm2, tr(C1 C2) and their product, which spares the d^3 tensor."""

    fields: ClassVar = dict.fromkeys(ORDERS, ("mean", *RAGGED_MOMENTS, "squared_lengths"))

    def __call__(
        self, rows: SetModels, columns: SetModels, names: Sequence[str], ctx: Context
    ) -> Floats:
        means, others = rows.floats("mean"), columns.floats("mean")
        require_same_dimension(means.shape[1], others.shape[1])
        first = means @ others.T
        left = _factors(rows)
        (second,) = inner_products(left, left if columns is rows else _factors(columns), ctx)
        return np.array([first, second, first * second])[list(map(ORDERS.index, names))]


def _factors(models: SetModels) -> Factors:
    return Factors(models.floats("axes"), [models.floats("variances")])


class OrdersModeler:
    kernels = OrderKernels()
    require_room = staticmethod(require_room_for_axes)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_axes(sets.frame_counts, sets.dimension, ctx)
        return tabulate(_describe, sets, ctx, RAGGED_MOMENTS, self.kernels)


def _describe(frames: Floats) -> dict[str, Any]:
    fields = moments(frames)
    first, second = (fields[name] @ fields[name] for name in ("mean", "variances"))
    return {**fields, "squared_lengths": [first, second, first * second]}
