"""Manifold discriminant analysis (Wang and Chen, CVPR 2009)."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import connected_components, csgraph_from_dense, shortest_path
from scipy.spatial.distance import pdist, squareform

from herml_protocols.hookspecs import (
    Context,
    Floats,
    Indices,
    Mask,
    Ragged,
    SetModeler,
    SetModels,
    Sets,
    Supervision,
)

from .._common.frames import GlobalPca, in_standard_order, mapped, require_room_for_frames
from .._common.learning import MetricBuilder, StoredMetric, TwoStepLearner
from .._common.moments import tabulate
from .._common.solver import laplacian
from .._common.vectors import squared_lengths

_RIDGE = 1e-4


@dataclass(frozen=True)
class PatchModeler(SetModeler):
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
        if len(frames) < self.patch_size:  # which spares the graph
            return {"frames": frames, "patch_sizes": np.array([len(frames)])}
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
        self._links: Mask = ranks <= counts[enough]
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


def patches_of(models: SetModels) -> Ragged:
    """The frames of every patch of every set."""
    frames, sizes = models.floats("frames"), models.field("patch_sizes")
    starts = [
        start + np.cumsum(each) - each for start, each in zip(frames.starts, sizes, strict=True)
    ]
    return Ragged(frames.values, np.concatenate(starts), sizes.stacked())


def _means(patches: Ragged) -> Floats:
    return np.array([patch.mean(axis=0) for patch in patches])


@dataclass(frozen=True, eq=False)
class PatchMap(StoredMetric):
    """The projected patch means take the place of a set's frames."""

    matrix: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        means = Ragged.split(_means(patches_of(models)), models.field("patch_sizes").lengths)
        return SetModels({"frames": mapped(means, self.matrix, ctx)})


class MdaLearner(TwoStepLearner):
    metric_type = PatchMap

    def __init__(self, rivals: int, **setting: Any) -> None:
        super().__init__(**setting)
        self._rivals = rivals

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        pca, patches = GlobalPca(models.floats("frames")), patches_of(models)
        people = np.repeat(supervision.people, models.field("patch_sizes").lengths)
        within, between = patch_scatters(patches, _links(_means(patches), people, self._rivals))

        @cache
        def directions(energy: float) -> Floats:
            axes = pca.axes(energy)
            apart, together = (axes.T @ scatter @ axes for scatter in (between, within))
            ridge = _RIDGE * (np.trace(together) or np.trace(apart) or 1.0) / len(apart)
            vectors: Floats = eigh(apart, together + ridge * np.eye(len(apart)))[1]
            return axes @ vectors[:, ::-1]

        def build(energy: float, kept: float) -> PatchMap:
            matrix = directions(energy)
            return PatchMap(matrix[:, : max(1, round(kept * matrix.shape[1]))].copy())

        return build


def _links(means: Floats, people: Indices, count: int) -> Indices:
    """The pairs of patches of different people, of which either is among the other's nearest."""
    pairs, squares = [], squared_lengths(means)
    for index, mean in enumerate(means):
        others = np.flatnonzero(people != people[index])
        nearest = others[np.argsort((squares - 2 * (means @ mean))[others], kind="stable")[:count]]
        pairs += [sorted((index, other)) for other in nearest]
    return np.unique(pairs, axis=0)


def patch_scatters(patches: Ragged, links: Indices) -> tuple[Floats, Floats]:
    """The sums of (x - y)(x - y)' over two frames of one patch, and of two linked patches."""
    sizes, means = patches.lengths, _means(patches)
    linked_frames = np.bincount(links.ravel(), sizes[links[:, ::-1]].ravel(), len(sizes))
    graph = laplacian(links, sizes[links].prod(axis=1).astype(float), len(sizes))
    within, between = np.zeros((means.shape[1],) * 2), means.T @ (graph @ means)
    for patch, mean, partners in zip(patches, means, linked_frames, strict=True):
        centred = patch - mean
        scatter = centred.T @ centred
        within += len(patch) * scatter
        between += partners * scatter
    return within, between
