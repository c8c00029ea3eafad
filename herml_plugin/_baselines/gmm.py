"""A Gaussian mixture for each set, after global PCA (Arandjelovic et al., CVPR 2005)."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Floats, HermlError, SetModels, Supervision

from .._matchers.divergences import MixtureDivergenceMatcher
from .._numerics.diagonal_mixture import fit_diagonal_mixture
from .frame_maps import GlobalPca, mapped
from .tuned import Builder, StoredMetric, TunedLearner

# For sets with no spread. The features are standardised, so this is a share of their variance.
_LEAST_VARIANCE = 1e-4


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


class MixtureLearner(TunedLearner):
    takes_pairs = True
    metric_type = Mixtures

    def __init__(self, components: int, samples: int, **candidates: str) -> None:
        super().__init__(**candidates)
        self._components, self.matcher = components, MixtureDivergenceMatcher(samples)

    def check(self, supervision: Supervision) -> None:
        if not len(supervision):
            raise HermlError("The global PCA needs at least one training set.")

    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        pca = GlobalPca(models.floats("frames"))
        return lambda energy, floor: Mixtures(pca.centre, pca.axes(energy), self._components, floor)
