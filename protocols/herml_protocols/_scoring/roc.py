"""The ROC, with any number of weightings of its comparisons at once.

Tied scores are always one threshold. A score of minus infinity marks a comparison that could not be
made; it is never accepted. scikit-learn's `roc_curve` sorts anew for every weighting, which a
bootstrap cannot afford.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..hookspecs import Array, Floats, Indices, Mask


@dataclass(frozen=True, eq=False)
class Roc:
    """What is accepted at or above each threshold, from the strictest down.

    Leading axes of the arrays, and of the rates, run over the weightings.
    """

    thresholds: Floats
    true_accepts: Floats
    false_accepts: Floats
    genuine: Floats
    impostors: Floats

    @classmethod
    def of(cls, scores: Floats, same: Mask) -> "Roc":
        # Sorting values is many times as fast as sorting indices.
        ascending, genuine = np.sort(scores), np.sort(scores[same])
        among_equals = np.arange(len(genuine)) - np.searchsorted(genuine, genuine)
        is_genuine = np.zeros(len(scores), dtype=bool)
        is_genuine[np.searchsorted(ascending, genuine) + among_equals] = True
        return cls.of_sorted(ascending[::-1], is_genuine[::-1], ~is_genuine[::-1])

    @classmethod
    def of_sorted(
        cls, scores: Floats, genuine: Array, impostors: Array, credit: Floats | None = None
    ) -> "Roc":
        """From descending scores, and each one's weight as a genuine and as an impostor pair.

        An accepted genuine pair counts by its `credit`, where it can still be named wrongly.
        """
        is_last = np.append(scores[1:] != scores[:-1], True) & np.isfinite(scores)
        points = np.append(True, is_last)

        def accepted(weights: Array) -> Floats:
            sums = np.zeros((*weights.shape[:-1], len(points)))
            np.cumsum(weights, axis=-1, out=sums[..., 1:])
            return sums if points.all() else sums[..., points]

        return cls(
            np.append(np.inf, scores[is_last]),
            accepted(genuine if credit is None else genuine * credit),
            accepted(impostors),
            genuine.sum(axis=-1, keepdims=True),
            impostors.sum(axis=-1, keepdims=True),
        )

    @cached_property
    def far(self) -> Floats:
        return self.false_accepts / self.impostors

    @cached_property
    def tar(self) -> Floats:
        return self.true_accepts / self.genuine

    def auc(self) -> Floats:
        """Comparisons that could not be made count as tied, after all the others."""
        far, tar = self.far, self.tar
        doubled = np.einsum("...i,...i", np.diff(far), tar[..., 1:] + tar[..., :-1])
        area: Floats = (doubled + (1 - far[..., -1]) * (1 + tar[..., -1])) / 2
        return area

    def tar_at(self, far: ArrayLike) -> Floats:
        """The best true-accept rate whose false-accept rate is at most `far`, or each `far`."""
        rates = np.take_along_axis(self.tar, self._points_at(np.atleast_1d(far)), -1)
        return rates if np.ndim(far) else rates[..., 0]

    def threshold_at(self, far: float) -> float:
        """The lowest score that `tar_at` accepts."""
        return float(self.thresholds[self._points_at(np.array([far]))[0]])

    def _points_at(self, rates: Floats) -> Indices:
        points: Indices = np.apply_along_axis(np.searchsorted, -1, self.far, rates, "right") - 1
        return points

    def eer(self) -> Floats:
        """The mean of the two error rates where they are closest, without interpolation."""
        point = self._equal_error_point()
        far, tar = (np.take_along_axis(each, point, -1)[..., 0] for each in (self.far, self.tar))
        return (far + 1 - tar) / 2

    def accuracy_at(self, threshold: float) -> Floats:
        point = [np.count_nonzero(self.thresholds >= threshold) - 1]
        right = self.true_accepts[..., point] + self.impostors - self.false_accepts[..., point]
        return (right / (self.genuine + self.impostors))[..., 0]

    def most_accurate_threshold(self, same_share: float) -> float:
        """The threshold that errs least when `same_share` of the pairs show one person."""
        accuracy = same_share * self.tar + (1 - same_share) * (1 - self.far)
        best = np.flatnonzero(accuracy >= accuracy.max() - 1e-12)
        return self._threshold_below(best[len(best) // 2])

    def equal_error_threshold(self) -> float:
        return self._threshold_below(self._equal_error_point()[0])

    def _equal_error_point(self) -> Indices:
        point: Indices = np.argmin(np.abs(self.far + self.tar - 1), axis=-1, keepdims=True)
        return point

    def _threshold_below(self, point: int) -> float:
        """Halfway to the next score, which leaves the most room on both sides."""
        if point == 0 and len(self.thresholds) > 1:
            return float(np.nextafter(self.thresholds[1], np.inf))
        return float(self.thresholds[point : point + 2].mean())
