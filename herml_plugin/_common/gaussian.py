"""HERML's set model: the mean, the log-covariance and the log of the Gaussian or mixture.

Each logarithm is shift I + B' core B on the set's own axes B. The Gaussian's has one more row and
column, its `edge`. A mixture's components all lie in the span of B, so it only changes the core.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModeler, SetModels, Sets

from .._numerics.logm import gaussian_log
from .components import split_into_components
from .log_kernels import LogKernels
from .moments import RAGGED_MOMENTS, moments, require_room_for_axes
from .tabulate import tabulate

# The share of |mean|^2 below which a trace is no spread: under half a level of 8-bit grey.
_FLAT = 1e-5
_SMALLEST_RIDGE = 1e-12


def ridge_for(share: float, trace: float, mean: Floats) -> float:
    return max(share * float(trace), 1e-6 * float(mean @ mean), _SMALLEST_RIDGE)


@dataclass(frozen=True)
class GaussianModeler(SetModeler):
    ridge: float
    max_components: int = 1
    statistics: str = "all"
    precision: str = "float64"

    require_room = staticmethod(require_room_for_axes)

    @property
    def kernels(self) -> LogKernels:  # type: ignore[override]
        return LogKernels(self.statistics, self.precision)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_axes(sets.frame_counts, sets.dimension, ctx)
        ragged = (*RAGGED_MOMENTS, "covariance.core", "gaussian.core")
        return tabulate(self._describe, sets, ctx, ragged, self.kernels)

    def _describe(self, frames: Floats) -> dict[str, Any]:
        fields = moments(frames)
        mean, axes, variances = fields["mean"], fields["axes"], fields["variances"]
        trace = variances.sum()
        flat = trace <= max(_FLAT * (mean @ mean), _SMALLEST_RIDGE)
        ridge = ridge_for(self.ridge, trace, mean)
        weights = np.log1p(variances / ridge)
        fields |= {
            "spread": 0.0 if flat else trace,
            "covariance.shift": np.log(ridge),
            "covariance.trace": weights.sum(),
            "covariance.core": weights,
        }
        if "gaussian" not in self.kernels.fields:
            return fields

        components = [] if flat else self._components(frames, axes)
        if len(components) > 1:
            shift, core = self._mixture_log(components, len(mean))
        else:
            ridged = variances + ridge
            shift, core = gaussian_log(
                np.diag(ridged), axes @ mean, ridge, np.log(ridged).sum(), len(mean)
            )
        return {
            **fields,
            "gaussian.shift": shift,
            "gaussian.trace": np.trace(core),
            "gaussian.core": core[:-1, :-1].ravel(),
            # The last column stands for the last row too, hence the root of 2.
            "gaussian.edge": np.append(np.sqrt(2) * core[-1, :-1] @ axes, core[-1, -1]),
        }

    def _components(self, frames: Floats, axes: Floats) -> list[Floats]:
        """Each component's frames, in the coordinates of the axes."""
        if self.max_components == 1:
            return []
        coordinates = frames @ axes.T
        return [coordinates[g] for g in split_into_components(coordinates, self.max_components)]

    def _mixture_log(self, components: list[Floats], dimension: int) -> tuple[float, Floats]:
        """sum_a w_a log P_a, whose inner products are Eq. 14's double sum."""
        shifts, cores = [], []
        for frames in components:
            mean = frames.mean(axis=0)
            covariance = np.atleast_2d(np.cov(frames, rowvar=False))
            ridge = ridge_for(self.ridge, np.trace(covariance), mean)
            covariance += ridge * np.eye(len(mean))
            log_det = np.linalg.slogdet(covariance)[1]
            shift, core = gaussian_log(covariance, mean, ridge, log_det, dimension)
            shifts.append(shift)
            cores.append(core)
        sizes = [len(frames) for frames in components]
        return float(np.average(shifts, weights=sizes)), np.average(cores, axis=0, weights=sizes)
