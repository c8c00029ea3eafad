"""Set-to-set distance metric learning (Zhu, Zhang, Zuo and Zhang, ICCV 2013)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.svm import SVC

from herml_protocols.hookspecs import Context, Floats, Indices, Mask, SetModels, Supervision

from .._common.frames import FrameMap, packed_frames, with_grams
from .._common.learning import MetricBuilder, TwoStepLearner
from .._common.pairwise import PairwiseMatcher
from .._common.vectors import unit_rows
from .._numerics.frame_distances import (
    joint_gram,
    regularised_distances,
    regularised_weights,
)


@dataclass(frozen=True)
class RegularisedHullMatcher(PairwiseMatcher):
    """|z|^2, for z = sqrt(|X|_* + |Y|_*) (X a - Y b) between hulls of unit-length frames."""

    l1: float
    l2: float

    vectors_field = "frames"
    directed = True

    def enroll(self, models: SetModels, ctx: Context) -> SetModels:
        sets = [unit_rows(frames) for frames in models.floats("frames")]
        norms = ctx.map_here(lambda frames: np.linalg.norm(frames, "nuc"), sets)
        return with_grams(sets, ctx, nuclear_norm=np.array(norms))

    def distances(self, probe: SetModels, templates: SetModels, ctx: Context) -> Floats:
        norms: Floats = probe.field("nuclear_norm") + templates.field("nuclear_norm")
        return norms * regularised_distances(
            packed_frames(probe), packed_frames(templates), self.l1, self.l2
        )

    def difference(self, templates: SetModels, first: int, second: int) -> Floats:
        """z itself."""
        sets, frames, norms = (
            packed_frames(templates),
            *map(templates.field, ("frames", "nuclear_norm")),
        )
        count = len(frames[first])
        weights = regularised_weights(
            joint_gram(sets, first, sets, second), count, self.l1, self.l2
        )
        gap: Floats = weights[:count] @ frames[first] + weights[count:] @ frames[second]
        return gap * float(np.sqrt(norms[first] + norms[second]))


class SsdmlLearner(TwoStepLearner):
    takes_pairs = True
    metric_type = FrameMap

    def __init__(
        self, l1: float, l2: float, positives: int, negatives: int, **setting: Any
    ) -> None:
        super().__init__(**setting)
        self._penalties = l1, l2
        self._counts = {True: positives, False: negatives}

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        matcher = RegularisedHullMatcher(*self._penalties)
        hulls = matcher.enroll(models, ctx)
        pairs, same = supervision.pairs, supervision.same
        if pairs is None or same is None:
            pairs = self._nearest(matcher.score(models, hulls, ctx), supervision.people)
            same = np.equal(*supervision.people[pairs.T])
        differences = np.array([matcher.difference(hulls, i, j) for i, j in pairs])

        def build(cost: float) -> FrameMap:
            values, vectors = np.linalg.eigh(quadratic_svm(differences, same, cost, ctx)[0])
            kept = values > 1e-10 * np.abs(values).max()
            return FrameMap(vectors[:, kept] * np.sqrt(values[kept]) if kept.any() else vectors)

        return build

    def _nearest(self, scores: Floats, people: Indices) -> Indices:
        """Each set with its nearest mates, and with its nearest sets of other people."""
        pairs = []
        for index, order in enumerate(np.argsort(-scores, axis=1, kind="stable")):
            others = order[order != index]
            for same, count in self._counts.items():
                kind = others[(people[others] == people[index]) == same]
                pairs += [(index, other) for other in kind[:count]]
        return np.array(pairs)


def quadratic_svm(
    differences: Floats, same: Mask, cost: float, ctx: Context
) -> tuple[Floats, float]:
    """M and b of the SVM with the kernel (z1'z2)^2, whose z'Mz + b is above 0 for two people."""
    # LIBSVM's own kernel needs no N x N matrix, and gives the same machine several times slower.
    if 32 * len(same) ** 2 < ctx.memory_limit:
        svm = SVC(C=cost, kernel="precomputed").fit(np.square(differences @ differences.T), ~same)
    else:
        svm = SVC(C=cost, kernel="poly", degree=2, gamma=1.0).fit(differences, ~same)
    supports = differences[svm.support_]
    return (supports.T * svm.dual_coef_[0]) @ supports, float(svm.intercept_[0])
