"""A set as nearly linear patches, by the divisive clustering of Wang and Chen (CVPR 2009)."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components, csgraph_from_dense, shortest_path
from scipy.spatial.distance import pdist, squareform

from herml_protocols.hookspecs import Context, Flags, Floats, Indices, SetModels, Sets

from .frames import in_standard_order, require_room_for_frames
from .tabulate import tabulate


@dataclass(frozen=True)
class PatchModeler:
    neighbours: int
    nonlinearity: float
    patch_size: int

    require_room = staticmethod(require_room_for_frames)

    def model(self, sets: Sequence[Floats], ctx: Context) -> SetModels:
        sets = Sets(sets)
        require_room_for_frames(sets.frame_counts, sets.dimension, ctx)
        return tabulate(self._describe, sets, ctx, ragged=("frames", "patch_sizes"))

    def _describe(self, frames: Floats) -> dict[str, Any]:
        """The frames lie patch by patch."""
        frames = in_standard_order(frames)
        manifold = Manifold(frames, self.neighbours)
        patches, whole = [np.arange(len(frames))], []
        while (
            patches
            and len(patches[-1]) >= self.patch_size
            and max(map(manifold.nonlinearity, patches)) >= self.nonlinearity
        ):
            halves = manifold.split(largest := patches.pop())
            if min(map(len, halves)) < 2:
                whole.append(largest)
            else:
                patches = sorted([*patches, *halves], key=len)
        patches += whole
        return {
            "frames": frames[np.concatenate(patches)],
            "patch_sizes": np.array(list(map(len, patches))),
        }


class Manifold:
    """The graph of a set's nearest frames, with as many neighbours as connect it."""

    def __init__(self, frames: Floats, neighbours: int) -> None:
        straight = squareform(pdist(frames))
        ranks = np.argsort(np.argsort(straight, axis=1, kind="stable"), axis=1)
        ranks = np.minimum(ranks, ranks.T)
        counts = range(neighbours, neighbours + len(frames) + 2, 2)
        enough = bisect(counts, False, key=lambda k: connected_components(ranks <= k)[0] == 1)
        self._links: Flags = ranks <= counts[enough]
        # Infinity marks a missing edge, since duplicate frames are joined by edges of length 0.
        graph = csgraph_from_dense(np.where(self._links, straight, np.inf), null_value=np.inf)
        self._geodesic: Floats = shortest_path(graph, directed=False)
        self._ratios = np.divide(
            self._geodesic, straight, out=np.ones_like(straight), where=straight > 0
        )

    def nonlinearity(self, patch: Indices) -> float:
        """The mean ratio of distance along the graph to straight distance."""
        return float(self._ratios[np.ix_(patch, patch)].mean())

    def split(self, patch: Indices) -> list[Indices]:
        """Two sides, grown in rounds from the patch's farthest frames."""
        within = self._geodesic[np.ix_(patch, patch)]
        sides = [patch[[seed]] for seed in divmod(int(within.argmax()), len(patch))]
        if sides[0] == sides[1]:
            return [patch, patch[:0]]
        free = np.setdiff1d(patch, np.concatenate(sides))
        while len(free):
            before = len(free)
            # The more linear side takes its neighbours first, and so wins the contested frames.
            sides.sort(key=self.nonlinearity)
            for number, side in enumerate(sides):
                reached = self._links[np.ix_(side, free)].any(axis=0)
                sides[number], free = np.append(side, free[reached]), free[~reached]
            if len(free) == before:
                smaller, larger = sorted(sides, key=len)
                return [np.append(smaller, free), larger]
        return sides
