"""Faces sorted by person, by average linkage of their cosines."""

from collections.abc import Callable

import numpy as np

from ..hookspecs import Floats, Indices, Mask

BYTES_A_PAIR = 17  # the distances, SciPy's copy of them, and its check that they are finite
_NEVER = 1e12  # a distance that keeps the mean of all pairs of two groups above any threshold
_ROWS_AT_ONCE = 100


class Linkage:
    """`in_view_with(row)` marks the faces that were seen beside that one, which it never joins."""

    def __init__(self, units: Floats, in_view_with: Callable[[int], Mask]) -> None:
        from scipy.cluster.hierarchy import linkage

        self._count = count = len(units)
        distances, filled, seen = np.empty(count * (count - 1) // 2), 0, [np.empty(0)]
        for first in range(0, count, _ROWS_AT_ONCE):
            for row, cosines in enumerate(units[first : first + _ROWS_AT_ONCE] @ units.T, first):
                later, beside = cosines[row + 1 :], in_view_with(row)[row + 1 :]
                distances[filled : filled + len(later)] = np.where(beside, _NEVER, 1 - later)
                filled += len(later)
                seen.append(later[beside])
        self.impostors: Floats = np.concatenate(seen)
        """The cosines of the faces that were in view at once."""
        self._tree = linkage(distances.clip(0, out=distances), "average") if count > 1 else None

    def cut(self, threshold: float) -> Indices:
        """Each face's group, from 0, where groups join while their mean cosine reaches this."""
        from scipy.cluster.hierarchy import fcluster

        if self._tree is None:
            return np.zeros(self._count, np.intp)
        groups: Indices = fcluster(self._tree, 1 - threshold, "distance") - 1
        return groups

    def settle(self, threshold_for: Callable[[Indices], float], groups: Indices) -> float:
        """More people need a higher threshold, which finds more people. Raise it till both rest."""
        threshold = threshold_for(groups)
        while (finer := self.cut(threshold)).max() > groups.max():
            threshold, groups = max(threshold, threshold_for(finer)), finer
        return threshold

    def halves(self) -> Indices:
        """The two groups that would join last."""
        last = self._tree[-1, 2] if self._tree is not None else 0.0
        return self.cut(1 - last * (1 - 1e-9) + 1e-12)
