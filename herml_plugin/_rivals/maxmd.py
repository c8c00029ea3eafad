"""Maximum mean discrepancy, with a kernel width that is chosen on the training sets."""

import numpy as np

from herml_protocols.hookspecs import Context, Floats, SetModels, Supervision

from .._common.frames import packed_frames, sampled_distances, with_grams
from .._common.learning import MetricBuilder, Setting, SettingLearner
from .._common.pairwise import PairwiseMatcher
from .._numerics.frame_distances import (
    discrepancy_distances,
)


class DiscrepancyMatcher(PairwiseMatcher):
    """The squared maximum mean discrepancy under exp(-|x - y|^2 / width).

    Without a field `width`, or where it is 0, each pair takes its own median squared distance.
    """

    vectors_field = "frames"

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        widths = models.floats("width") if "width" in models else np.zeros(len(models))
        return with_grams(models.floats("frames"), ctx, width=widths)

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        width = float(probe.floats("width")[0])
        return discrepancy_distances(packed_frames(probe), packed_frames(templates), width)


class BandwidthLearner(SettingLearner):
    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        median = float(np.median(sampled_distances(models, 2000, ctx.seed))) if len(models) else 0.0
        return lambda bandwidth: Setting("width", bandwidth * median)
