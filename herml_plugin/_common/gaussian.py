"""HERML's set model: the mean, the log-covariance and the log of the Gaussian or mixture.

Each logarithm is shift I + B' core B on the set's own axes B. The Gaussian's has one more row and
column, its `edge`. A mixture's components all lie in the span of B, so it only changes the core.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from herml_protocols.hookspecs import Context, Floats, SetModeler, SetModels, Sets, device_of

from .._numerics.logm import gaussian_log
from .components import DIRECTIONS, split_into_components
from .log_kernels import LogKernels
from .moments import RAGGED_MOMENTS, moments, require_room_for_axes
from .tabulate import tabulate, tabulate_in_batches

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

    def runs_on(self, device: str) -> bool:
        return True

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_axes(sets.frame_counts, sets.dimension, ctx)
        ragged = (*RAGGED_MOMENTS, "covariance.core", "gaussian.core")
        if device_of(ctx) != "cpu":
            return tabulate_in_batches(self._describe_on_gpu, sets, ctx, ragged, self.kernels)
        return tabulate(self._describe, sets, ctx, ragged, self.kernels)

    def _describe(self, frames: Floats) -> dict[str, Any]:
        fields = self._with_covariance(moments(frames))
        if "gaussian" not in self.kernels.fields:
            return fields

        mean, axes, variances = fields["mean"], fields["axes"], fields["variances"]
        components = self._components(frames, fields)
        if len(components) > 1:
            shift, core = self._mixture_log([each @ axes.T for each in components], len(mean))
        else:
            ridge = ridge_for(self.ridge, variances.sum(), mean)
            ridged = variances + ridge
            shift, core = gaussian_log(
                np.diag(ridged), axes @ mean, ridge, np.log(ridged).sum(), len(mean)
            )
        return _with_gaussian(fields, shift, core)

    def _describe_on_gpu(self, some: Sets) -> list[dict[str, Any]]:
        """The same fields. A mixture's component is taken as a set, with axes of its own."""
        from .._gpu.logm import gaussian_logs, principal_axes

        sets = list(some)
        found = principal_axes(sets)
        described = [
            self._with_covariance({"mean": m, "axes": a, "variances": v, "count": len(frames)})
            for frames, (m, a, v) in zip(sets, found, strict=True)
        ]
        if "gaussian" not in self.kernels.fields:
            return described

        mixtures = list(map(self._components, sets, described))
        split = [frames for mixture in mixtures if len(mixture) > 1 for frames in mixture]
        of_split = iter(principal_axes(split) if split else ())
        gaussians = [
            next(of_split) if len(mixture) > 1 else whole
            for mixture, whole in zip(mixtures, found, strict=True)
            for _ in mixture
        ]
        logs = gaussian_logs(
            [axes @ mean for mean, axes, _ in gaussians],
            [variances for _, _, variances in gaussians],
            np.array([ridge_for(self.ridge, v.sum(), mean) for mean, _, v in gaussians]),
            some.dimension,
        )
        each = zip(gaussians, logs, strict=True)

        def completed(fields: dict[str, Any], mixture: list[Floats]) -> dict[str, Any]:
            shift, core = 0.0, np.zeros((len(fields["axes"]) + 1,) * 2)
            for frames, ((_, axes, _), (own_shift, own_core)) in zip(mixture, each, strict=False):
                if axes is not fields["axes"]:
                    onto_set = block_diag(axes @ fields["axes"].T, 1.0)
                    own_core = onto_set.T @ own_core @ onto_set
                weight = len(frames) / fields["count"]
                shift, core = shift + weight * own_shift, core + weight * own_core
            return _with_gaussian(fields, shift, core)

        return list(map(completed, described, mixtures))

    def _with_covariance(self, fields: dict[str, Any]) -> dict[str, Any]:
        mean, variances = fields["mean"], fields["variances"]
        trace = variances.sum()
        flat = trace <= max(_FLAT * (mean @ mean), _SMALLEST_RIDGE)
        ridge = ridge_for(self.ridge, trace, mean)
        weights = np.log1p(variances / ridge)
        return {
            **fields,
            "spread": 0.0 if flat else trace,
            "covariance.shift": np.log(ridge),
            "covariance.trace": weights.sum(),
            "covariance.core": weights,
        }

    def _components(self, frames: Floats, fields: dict[str, Any]) -> list[Floats]:
        """Each component's frames."""
        if self.max_components == 1 or not fields["spread"]:
            return [frames]
        groups = split_into_components(frames @ fields["axes"][:DIRECTIONS].T, self.max_components)
        return [frames[group] for group in groups]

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


def _with_gaussian(fields: dict[str, Any], shift: float, core: Floats) -> dict[str, Any]:
    return {
        **fields,
        "gaussian.shift": shift,
        "gaussian.trace": np.trace(core),
        "gaussian.core": core[:-1, :-1].ravel(),
        # The last column stands for the last row too, hence the root of 2.
        "gaussian.edge": np.append(np.sqrt(2) * core[-1, :-1] @ fields["axes"], core[-1, -1]),
    }
