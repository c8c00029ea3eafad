"""MaxMD and SGM learn nothing, but each has a value that is best chosen on training sets."""

from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, SetModels, Supervision

from .._matchers.divergences import GaussianDivergenceMatcher
from .._matchers.frames import DiscrepancyMatcher
from .frame_sampling import sampled_distances
from .tuned import Builder, StoredMetric, TunedLearner


@dataclass(frozen=True, eq=False)
class Setting(StoredMetric):
    """Hands the matcher one value, as a field."""

    name: str
    value: float

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        return models.with_fields({self.name: np.full(len(models), self.value)})


class _SettingLearner(TunedLearner):
    takes_pairs = True
    metric_type = Setting

    def check(self, supervision: Supervision) -> None:
        """Any training sets will do, or none."""


class BandwidthLearner(_SettingLearner):
    matcher = DiscrepancyMatcher()

    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        median = float(np.median(sampled_distances(models, 2000, ctx.seed))) if len(models) else 0.0
        return lambda bandwidth: Setting("width", bandwidth * median)


class RidgeLearner(_SettingLearner):
    matcher = GaussianDivergenceMatcher()

    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        return lambda ridge: Setting("ridge", ridge)
