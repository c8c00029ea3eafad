"""Projection metric learning (Huang, Wang, Shan and Chen, CVPR 2015).

W minimises the mean projection distance of same-person subspaces, less alpha times the others'.
The paper fixes the subspaces' normalisation for each step, which leaves its objective unbounded.
Here the gradient passes through the normalisation. Left to converge, W still drops most
directions, so the count of steps is the regulariser.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, SetModels, Supervision

from .._common.frames import GlobalPca, reduced
from .._common.learning import MetricBuilder, StoredMetric, TwoStepLearner
from .._common.solver import draw_constraints
from .._common.subspaces import orthonormalised, subspace_of

_PAIRS_AT_ONCE = 64
_STEP = 0.15  # the spectral norm of a step; W starts with singular values of 1
_NOISE = 1e-9  # smaller gradients are rounding


def _subspaces(sets: list[Floats], dimensions: int) -> Floats:
    return np.array([subspace_of(frames, dimensions) for frames in sets])


@dataclass(frozen=True, eq=False)
class ProjectionMap(StoredMetric):
    centre: Floats
    axes: Floats
    dimensions: int
    matrix: Floats

    def transform(self, models: SetModels, ctx: Context) -> SetModels:
        sets = reduced(models.floats("frames"), self.centre, self.axes)
        subspaces = _subspaces(sets, self.dimensions)
        return SetModels({"subspace": orthonormalised(subspaces @ self.matrix)})


class PmlLearner(TwoStepLearner):
    takes_pairs = True
    metric_type = ProjectionMap

    def __init__(self, components: int, **setting: Any) -> None:
        super().__init__(**setting)
        self._components = components

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        frames = models.floats("frames")
        pca, most_steps = GlobalPca(frames), max(each["steps"] for each in self._settings)

        @cache
        def path(whitening: float, dimensions: int, kept: float, alpha: float) -> list[Floats]:
            axes = pca.leading(self._components, whitening)
            subspaces = _subspaces(reduced(frames, pca.centre, axes), dimensions)
            _, rank, size = subspaces.shape
            # In fewer than twice their dimensions, any two subspaces meet.
            start = np.eye(size)[:, : max(2 * rank, round(kept * size))]
            return _descend(
                subspaces, pair_weights(supervision, alpha, ctx.seed), start, most_steps
            )

        def build(whitening: float, dimensions: int, steps: int, **setting: float) -> ProjectionMap:
            matrix = path(whitening, dimensions, **setting)[: steps + 1][-1]
            axes = pca.leading(self._components, whitening)
            return ProjectionMap(pca.centre, axes, dimensions, matrix)

        return build


@dataclass(frozen=True, eq=False)
class PairWeights:
    """The objective's weight on each listed pair's distance, on top of one for every pair."""

    pairs: Indices
    listed: Floats
    common: float


def pair_weights(supervision: Supervision, alpha: float, seed: int) -> PairWeights:
    pairs, same = draw_constraints(supervision, seed)
    if supervision.pairs is not None:
        return PairWeights(pairs, np.where(same, 1 / same.sum(), -alpha / np.sum(~same)), 0.0)
    # The different-person pairs are all pairs less the others, so they need no list.
    sizes = np.bincount(supervision.people)
    n_same, n_different = sizes @ (sizes - 1) / 2, sizes @ (len(supervision) - sizes) / 2
    weight = (1 + alpha * n_same / n_different) / same.sum()
    return PairWeights(pairs[same], np.full(same.sum(), weight), float(-alpha / n_different))


def objective(matrix: Floats, subspaces: Floats, weights: PairWeights) -> tuple[float, Floats]:
    """The weighted sum of |P_i - P_j|^2 / 2, for the projectors P under W; and its gradient."""
    count, rank, size = subspaces.shape
    spans = (subspaces.reshape(-1, size) @ matrix).reshape(count, rank, -1)
    padding = np.asarray(~subspaces.any(axis=2))
    grams = spans @ spans.swapaxes(1, 2) + padding[:, None] * np.eye(rank)
    normalisers = np.linalg.inv(np.linalg.cholesky(grams))
    bases, ranks = normalisers @ spans, rank - padding.sum(axis=1)

    # Set i's pull is the sum over its partners of weight Q_i P_j.
    rows = bases.reshape(count * rank, -1)
    pulls = weights.common * (rows @ (rows.T @ rows) - rows).reshape(bases.shape)
    for start in range(0, len(weights.pairs), _PAIRS_AT_ONCE):
        block = slice(start, start + _PAIRS_AT_ONCE)
        i, j = weights.pairs[block].T
        first, second = bases[i], bases[j]
        overlaps = weights.listed[block, None, None] * (first @ second.swapaxes(1, 2))
        for sets, each in ((i, overlaps @ second), (j, overlaps.swapaxes(1, 2) @ first)):
            for index, pull in zip(sets, each, strict=True):
                pulls[index] += pull

    # |P_i - P_j|^2 is the two ranks less twice <Q_i P_j, Q_i>.
    weighted_ranks = weights.listed @ ranks[weights.pairs].sum(axis=1)
    weighted_ranks += weights.common * (count - 1) * ranks.sum()
    value = (weighted_ranks - np.vdot(pulls, bases)) / 2
    across = pulls - (pulls @ bases.swapaxes(1, 2)) @ bases
    in_spans = (normalisers.swapaxes(1, 2) @ across).reshape(count * rank, -1)
    return float(value), -2 * subspaces.reshape(-1, size).T @ in_spans


def _descend(subspaces: Floats, weights: PairWeights, start: Floats, steps: int) -> list[Floats]:
    """W at the start, and after each step down the gradient. All steps have one length."""
    subspaces, path = subspaces[:, subspaces.any(axis=(0, 2))], [start]
    for _ in range(steps if subspaces.size else 0):
        gradient = objective(path[-1], subspaces, weights)[1]
        path.append(path[-1] - _STEP * gradient / max(float(np.linalg.norm(gradient, 2)), _NOISE))
    return path
