"""Manifold discriminant analysis (Wang and Chen, CVPR 2009)."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.linalg import eigh

from herml_protocols.hookspecs import Context, Floats, Indices, Ragged, SetModels, Supervision

from .._learners.coordinates import laplacian
from .._matchers.frames import NearestFrameMatcher
from .._matchers.vectors import squared_lengths
from .frame_maps import GlobalPca, mapped
from .tuned import Builder, StoredMetric, TunedLearner

_RIDGE = 1e-4


def _patches(models: SetModels) -> Ragged:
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
        means = Ragged.split(_means(_patches(models)), models.field("patch_sizes").lengths)
        return SetModels({"frames": mapped(means, self.matrix, ctx)})


class MdaLearner(TunedLearner):
    matcher = NearestFrameMatcher()
    metric_type = PatchMap

    def __init__(self, rivals: int, **candidates: str) -> None:
        super().__init__(**candidates)
        self._rivals = rivals

    def prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> Builder:
        pca, patches = GlobalPca(models.floats("frames")), _patches(models)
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
