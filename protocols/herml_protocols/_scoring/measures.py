"""Measures of identification and verification. Tied scores are always one threshold.

A score of minus infinity marks a comparison that could not be made; it is never accepted.
"""

from dataclasses import dataclass

import numpy as np

from ..hookspecs import Array, Flags, Floats, Measure

FALSE_ACCEPT_RATES = (0.1, 0.01)
_RANKS = (1, 5)

Rates = dict[str, float]


def rank_hits(scores: Floats, probe_people: Array, gallery_people: Array, ranks: Array) -> Floats:
    """(probes, ranks): whether the probe's person is among that many best people of the gallery.

    A person's score is that of their best set. A tie counts by its chance under a random order.
    """
    order = np.argsort(gallery_people, kind="stable")
    people, starts = np.unique(gallery_people[order], return_index=True)
    best = np.maximum.reduceat(scores[:, order], starts, axis=1)
    own = best[np.arange(len(best)), np.searchsorted(people, probe_people)][:, None]
    ahead, tied = (best > own).sum(axis=1)[:, None], (best == own).sum(axis=1)[:, None]
    hits: Floats = np.clip((ranks - ahead) / tied, 0, 1) * np.isfinite(own)
    return hits


@dataclass(frozen=True, eq=False)
class Roc:
    """The rates of accepting scores at or above each threshold, from the strictest down."""

    thresholds: Floats
    far: Floats
    tar: Floats

    @classmethod
    def of(cls, scores: Floats, same: Flags) -> "Roc":
        from sklearn.metrics import roc_curve

        # scikit-learn refuses infinity, so failed comparisons get a lowest point, which is dropped.
        lowest = np.finfo(scores.dtype).min
        far, tar, thresholds = roc_curve(same, scores.clip(min=lowest), drop_intermediate=False)
        kept = thresholds > lowest
        return cls(thresholds[kept], far[kept], tar[kept])

    def auc(self) -> float:
        from sklearn.metrics import auc

        return float(auc(np.append(self.far, 1), np.append(self.tar, 1)))

    def tar_at(self, far: float) -> float:
        """The best true-accept rate whose false-accept rate is at most `far`."""
        return float(self.tar[np.searchsorted(self.far, far, side="right") - 1])

    def eer(self) -> float:
        """The mean of the two error rates where they are closest, without interpolation."""
        point = self._equal_error_point()
        return float(self.far[point] + 1 - self.tar[point]) / 2

    def most_accurate_threshold(self, same_share: float) -> float:
        """The threshold that errs least when `same_share` of the pairs show one person."""
        accuracy = same_share * self.tar + (1 - same_share) * (1 - self.far)
        best = np.flatnonzero(accuracy >= accuracy.max() - 1e-12)
        return self._threshold_below(best[len(best) // 2])

    def equal_error_threshold(self) -> float:
        return self._threshold_below(self._equal_error_point())

    def _equal_error_point(self) -> int:
        return int(np.argmin(np.abs(self.far + self.tar - 1)))

    def _threshold_below(self, point: int) -> float:
        """Halfway to the next score, which leaves the most room on both sides."""
        if point == 0 and len(self.thresholds) > 1:
            return float(np.nextafter(self.thresholds[1], np.inf))
        return float(self.thresholds[point : point + 2].mean())


class RankRates(Measure):
    def of_identification(
        self, scores: Floats, probe_people: Array, gallery_people: Array
    ) -> Rates:
        hits = rank_hits(scores, probe_people, gallery_people, np.array(_RANKS))
        return {f"rank{k}": float(each.mean()) for k, each in zip(_RANKS, hits.T, strict=True)}


class Accuracy(Measure):
    def of_verification(self, scores: Floats, same: Flags, threshold: float | None) -> Rates:
        if threshold is None:
            return {}
        return {"accuracy": float(np.mean((scores >= threshold) == same))}


class AreaUnderRoc(Measure):
    def of_verification(self, scores: Floats, same: Flags, threshold: float | None) -> Rates:
        return {"auc": Roc.of(scores, same).auc()}


class EqualErrorRate(Measure):
    lower_is_better = True

    def of_verification(self, scores: Floats, same: Flags, threshold: float | None) -> Rates:
        return {"eer": Roc.of(scores, same).eer()}


class TrueAcceptRates(Measure):
    def of_verification(self, scores: Floats, same: Flags, threshold: float | None) -> Rates:
        roc = Roc.of(scores, same)
        supported = (far for far in FALSE_ACCEPT_RATES if np.sum(~same) >= round(1 / far))
        return {f"tar@far={far}": roc.tar_at(far) for far in supported}
