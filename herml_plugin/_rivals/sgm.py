"""KL(probe || template) for single Gaussians, with a ridge chosen on the training sets."""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels, Supervision

from .._common.frames import stacked_starts
from .._common.gaussian import ridge_for
from .._common.learning import MetricBuilder, Setting, SettingLearner
from .._common.pairwise import PairwiseMatcher

_DEFAULT_RIDGE = 1e-3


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
        traces = (whole - np.add.reduceat(taken, stacked_starts(roots))) / templates.field("ridge")
        log_ratios = templates.field("log_det") - probe.field("log_det")
        divergences: Floats = 0.5 * (traces - len(mean) + log_ratios)
        return divergences


class RidgeLearner(SettingLearner):
    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        return lambda ridge: Setting("ridge", ridge)
