"""Set-to-set distance metric learning (Zhu, Zhang, Zuo and Zhang, ICCV 2013)."""

import numpy as np
from sklearn.svm import SVC

from herml_protocols.hookspecs import Context, Flags, Floats, Indices, SetModels, Supervision

from .._matchers.frames import RegularisedHullMatcher
from .frame_maps import FrameMap
from .tuned import Builder, TunedLearner


class SsdmlLearner(TunedLearner):
    takes_pairs = True
    metric_type = FrameMap
    matcher: RegularisedHullMatcher

    def __init__(
        self, l1: float, l2: float, positives: int, negatives: int, **candidates: str
    ) -> None:
        super().__init__(**candidates)
        self.matcher = RegularisedHullMatcher(l1, l2)
        self._counts = {True: positives, False: negatives}

    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        hulls = self.matcher.enroll(models, ctx)
        pairs, same = supervision.pairs, supervision.same
        if pairs is None or same is None:
            pairs = self._nearest(self.matcher.score(models, hulls, ctx), supervision.people)
            same = np.equal(*supervision.people[pairs.T])
        differences = np.array([self.matcher.difference(hulls, i, j) for i, j in pairs])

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
    differences: Floats, same: Flags, cost: float, ctx: Context
) -> tuple[Floats, float]:
    """M and b of the SVM with the kernel (z1'z2)^2, whose z'Mz + b is above 0 for two people."""
    # LIBSVM's own kernel needs no N x N matrix, and gives the same machine several times slower.
    if 32 * len(same) ** 2 < ctx.memory_limit:
        svm = SVC(C=cost, kernel="precomputed").fit(np.square(differences @ differences.T), ~same)
    else:
        svm = SVC(C=cost, kernel="poly", degree=2, gamma=1.0).fit(differences, ~same)
    supports = differences[svm.support_]
    return (supports.T * svm.dual_coef_[0]) @ supports, float(svm.intercept_[0])
