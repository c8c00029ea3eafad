"""KL(probe || template), for Gaussians and for mixtures."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, Ragged, SetModels

from .._modelers.gaussian import ridge_for
from .pairwise import PairwiseMatcher

_DEFAULT_RIDGE = 1e-3


def _firsts(items: Ragged) -> Indices:
    """Where each item starts in `items.stacked()`."""
    return np.cumsum(items.lengths) - items.lengths


class GaussianDivergenceMatcher(PairwiseMatcher):
    """With C = r I + B' diag(v) B, C^-1 = (I - E'E) / r for the rows E = sqrt(v / (v + r)) B.

    r is a field `ridge`, or else 1e-3, times the trace.
    """

    vectors_field = "roots"
    directed = True

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        shares = models.field("ridge") if "ridge" in models else [_DEFAULT_RIDGE] * len(models)
        means, axes, variances = map(models.floats, ("mean", "axes", "variances"))
        ridges = np.array(list(map(ridge_for, shares, map(np.sum, variances), means)))
        spectra = list(zip(variances, ridges, strict=True))
        log_dets = [np.log1p(values / ridge).sum() for values, ridge in spectra]
        return SetModels(
            {
                "mean": means,
                "roots": [
                    np.sqrt(values / (values + ridge))[:, None] * rows
                    for (values, ridge), rows in zip(spectra, axes, strict=True)
                ],
                "variances": variances,
                "ridge": ridges,
                "log_det": means.shape[1] * np.log(ridges) + log_dets,
            }
        )

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        mean, variances, ridge = (probe.field(name)[0] for name in ("mean", "variances", "ridge"))
        roots, offsets = templates.field("roots"), templates.floats("mean") - mean
        rows, spread = (
            roots.stacked(),
            np.sqrt(variances + ridge)[:, None] * probe.field("roots")[0],
        )
        # tr(C2^-1 (C1 + d d')) is the whole trace less what each row of E takes, over r.
        taken = np.square(spread @ rows.T).sum(axis=0) + ridge * np.einsum("ij,ij->i", rows, rows)
        taken += np.einsum("ij,ij->i", rows, np.repeat(offsets, roots.lengths, axis=0)) ** 2
        whole = variances.sum() + len(mean) * ridge + np.square(offsets).sum(axis=1)
        traces = (whole - np.add.reduceat(taken, _firsts(roots))) / templates.field("ridge")
        log_ratios = templates.field("log_det") - probe.field("log_det")
        divergences: Floats = 0.5 * (traces - len(mean) + log_ratios)
        return divergences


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
    peaks = np.maximum.reduceat(logs, _firsts(mixtures))
    logs -= np.repeat(peaks, mixtures.lengths, axis=0)
    totals = np.add.reduceat(np.exp(np.maximum(logs, -100)), _firsts(mixtures))
    means_of_logs: Floats = np.mean(peaks + np.log(totals), axis=1)
    return means_of_logs
