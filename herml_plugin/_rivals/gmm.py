"""A Gaussian mixture for each set, after global PCA (Arandjelovic et al., CVPR 2005)."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, HermlError, Ragged, SetModels, Supervision

from .._common.frames import GlobalPca, mapped, stacked_starts
from .._common.learning import MetricBuilder, StoredMetric, TwoStepLearner
from .._common.pairwise import PairwiseMatcher
from .._numerics.diagonal_mixture import fit_diagonal_mixture

# For sets with no spread. The features are standardised, so this is a share of their variance.
_LEAST_VARIANCE = 1e-4


@dataclass(frozen=True)
class MixtureDivergenceMatcher(PairwiseMatcher):
    """By sampling. A component is a row of `mixture`: its weight, its mean and its variances."""

    samples: int

    vectors_field = "mixture"
    directed = True

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        return SetModels({"mixture": models.field("mixture")})

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        weights, means, variances = _unpacked(probe.field("mixture")[0])
        # Every probe uses the same normal draws, and gives each component its share of them.
        quantiles = (np.arange(self.samples) + 0.5) / self.samples
        owners = np.searchsorted(np.cumsum(weights)[:-1], quantiles)
        noise = _normal_draws(ctx.seed, self.samples, means.shape[1])
        points = means[owners] + np.sqrt(variances)[owners] * noise
        own, others = (
            _mean_log_densities(points, each.field("mixture")) for each in (probe, templates)
        )
        return own - others


@lru_cache(maxsize=8)
def _normal_draws(seed: int, count: int, dimension: int) -> Floats:
    return np.random.default_rng(seed).normal(size=(count, dimension))


def _unpacked(components: Floats) -> tuple[Floats, Floats, Floats]:
    means, variances = np.hsplit(components[:, 1:], 2)
    return components[:, 0], means, variances


def _mean_log_densities(points: Floats, mixtures: Ragged) -> Floats:
    weights, means, variances = _unpacked(mixtures.stacked())
    constants = np.log(weights) - 0.5 * np.sum(np.log(variances) + means**2 / variances, axis=1)
    logs = np.hstack([means / variances, -0.5 / variances]) @ np.hstack([points, points**2]).T
    logs += constants[:, None]
    peaks = np.maximum.reduceat(logs, stacked_starts(mixtures))
    logs -= np.repeat(peaks, mixtures.lengths, axis=0)
    totals = np.add.reduceat(np.exp(np.maximum(logs, -100)), stacked_starts(mixtures))
    means_of_logs: Floats = np.mean(peaks + np.log(totals), axis=1)
    return means_of_logs


@dataclass(frozen=True, eq=False)
class Mixtures(StoredMetric):
    centre: Floats
    axes: Floats
    components: int
    floor: float

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        offset = self.centre @ self.axes

        def fit(points: Floats) -> Floats:
            # Evenly spaced along the first axis, the starting means do not depend on frame order.
            ordered = points[np.argsort(points[:, 0], kind="stable")] - offset
            floor = max(self.floor * float(points.var(axis=0).mean()), _LEAST_VARIANCE)
            return fit_diagonal_mixture(ordered, self.components, floor)

        sets = mapped(models.floats("frames"), self.axes, ctx)
        return SetModels({"mixture": ctx.map_here(fit, sets)})


class MixtureLearner(TwoStepLearner):
    takes_pairs = True
    metric_type = Mixtures

    def __init__(self, components: int, samples: int, **setting: Any) -> None:
        super().__init__(**setting)
        self._components = components  # `samples` is the matcher's, and stored models list it here

    def check(self, supervision: Supervision) -> None:
        if not len(supervision):
            raise HermlError("The global PCA needs at least one training set.")

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        pca = GlobalPca(models.floats("frames"))
        return lambda energy, floor: Mixtures(pca.centre, pca.axes(energy), self._components, floor)
