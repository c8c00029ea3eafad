"""Eqs. 9, 11 and 14 on the fields of `GaussianModeler`."""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import (
    Context,
    Floats,
    HermlError,
    SetModels,
    require_memory,
)

from .._numerics.assembly import Factors, inner_products
from .catalogue import includes

_FIELDS = {
    "mean": ("mean",),
    "covariance": ("axes", "covariance.shift", "covariance.trace", "covariance.core"),
    "gaussian": ("axes", "gaussian.shift", "gaussian.trace", "gaussian.core", "gaussian.edge"),
}


class LogKernels:
    def __init__(self, statistics: str, precision: str) -> None:
        self._single = precision == "float32"
        self.fields = {name: read for name, read in _FIELDS.items() if includes(statistics, name)}

    def __call__(
        self, rows: SetModels, columns: SetModels, names: Sequence[str], ctx: Context
    ) -> Floats:
        dimension = _dimension(rows)
        if _dimension(columns) != dimension:
            raise HermlError(
                f"Sets with {dimension} values a frame cannot be compared with sets that have "
                f"{_dimension(columns)}."
            )
        shape = (len(names), len(rows), len(columns))
        require_memory(ctx, 16.0 * np.prod(shape), "The kernels", "Use fewer sets at once")
        kernels = np.empty(shape)
        if "mean" in names:
            kernels[names.index("mean")] = rows.floats("mean") @ columns.floats("mean").T
        logs = [name for name in names if name != "mean"]
        if not logs:
            return kernels

        row_factors = _factors(rows, logs)
        column_factors = row_factors if columns is rows else _factors(columns, logs)
        multiply = inner_products
        if ctx.device != "cpu":
            from .._gpu import assembly

            multiply = assembly.inner_products
        for name, kernel in zip(
            logs, multiply(row_factors, column_factors, ctx, self._single), strict=True
        ):
            size = dimension
            if name == "gaussian":
                size += 1
                kernel += rows.field("gaussian.edge") @ columns.field("gaussian.edge").T
            kernels[names.index(name)] = kernel + _shift_terms(rows, columns, name, size)
        return kernels


def _dimension(models: SetModels) -> int:
    vectors = models.floats("axes").values if "axes" in models else models.floats("mean")
    return int(vectors.shape[1])


def _factors(models: SetModels, names: Sequence[str]) -> Factors:
    return Factors(models.floats("axes"), [models.field(f"{name}.core") for name in names])


def _shift_terms(rows: SetModels, columns: SetModels, name: str, size: int) -> Floats:
    """<a I + X, b I + Y> - <X, Y> = a b size + a tr Y + b tr X, summed so as to stay symmetric."""
    a, trace_x = rows.field(f"{name}.shift"), rows.field(f"{name}.trace")
    b, trace_y = columns.field(f"{name}.shift"), columns.field(f"{name}.trace")
    terms: Floats = size * np.outer(a, b) + (np.outer(a, trace_y) + np.outer(trace_x, b))
    return terms
