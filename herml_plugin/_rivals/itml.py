"""Information-theoretic metric learning on frames (Davis et al., ICML 2007)."""

from collections.abc import Callable
from functools import cache

import numpy as np

from herml_protocols.hookspecs import Context, Flags, Floats, Indices, SetModels, Supervision

from .._common.constraints import histogram_bounds
from .._common.frame_maps import FrameMap
from .._common.frames import NearestFrameMatcher, draw_frames, draw_sets, sampled_distances
from .._common.learning import Candidates, MetricBuilder, TunedLearner
from .._numerics.projection import Constraints, sweep

_BLOCK = 64
_MOST_PROJECTIONS = 100_000
_TOLERANCE = 0.01
_ZERO = 1e-12  # a squared distance, as a share of its bound


class ItmlLearner(TunedLearner):
    matcher = NearestFrameMatcher()
    metric_type = FrameMap

    def __init__(self, gamma: float, max_constraints: int, **candidates: Candidates) -> None:
        super().__init__(**candidates)
        self._gamma, self._max_constraints = gamma, max_constraints

    def _prepare(self, models: SetModels, supervision: Supervision, ctx: Context) -> MetricBuilder:
        frames, people = models.floats("frames"), supervision.people
        classes = int(people.max()) + 1
        count = min(40 * classes * (classes - 1), self._max_constraints)
        limits = histogram_bounds(sampled_distances(models, 100, ctx.seed))

        @cache
        def root(sampling: str) -> Floats:
            random = np.random.default_rng(ctx.seed)
            sets = draw_sets(frames, count, random)
            if sampling == "balanced":
                sets[::2, 1] = _mates(sets[::2, 0], people, random)
            rows = draw_frames(frames, sets, random)
            same = people[sets[:, 0]] == people[sets[:, 1]]

            def differences(block: slice) -> Floats:
                gaps: Floats = frames.values[rows[block, 0]] - frames.values[rows[block, 1]]
                return gaps

            metric = project(differences, same, np.where(same, *limits), self._gamma, ctx)
            values, vectors = np.linalg.eigh(metric)
            matrix: Floats = vectors * np.sqrt(values.clip(0))
            return matrix

        return lambda sampling, rule: FrameMap(root(sampling), averaged=rule == "mean")


def _mates(sets: Indices, people: Indices, random: np.random.Generator) -> Indices:
    """For each of these sets, a random set of the same person."""
    sizes, by_person = np.bincount(people), np.argsort(people, kind="stable")
    firsts = np.cumsum(sizes) - sizes
    mates: Indices = by_person[firsts[people[sets]] + random.integers(sizes[people[sets]])]
    return mates


def project(
    differences: Callable[[slice], Floats],
    same: Flags,
    bounds: Floats,
    gamma: float,
    ctx: Context,
    tolerance: float = _TOLERANCE,
) -> Floats:
    """The metric A, from I, after cyclic projections on the bounds of v'Av for each difference v.

    A block V of differences is a set of points, each constrained against the origin, so HERML's
    loop can run on their Gram matrix G. Then A^-1 gains V'DV, for the duals' signed changes D.
    """
    metric = np.eye(differences(slice(1)).shape[1])
    signs, bounds, duals = np.where(same, 1.0, -1.0), bounds.copy(), np.zeros(len(same))
    for _ in range(_MOST_PROJECTIONS // len(same) + 1):
        before = duals.copy()
        for start in range(0, len(same), _BLOCK):
            block = slice(start, start + _BLOCK)
            vectors = differences(block)
            vectors[np.einsum("ij,ij->i", vectors, vectors) < _ZERO * bounds[block]] = 0
            moved = vectors @ metric
            gram, size = moved @ vectors.T, len(vectors)
            pairs = np.column_stack([np.arange(size), np.full(size, size)])
            constraints = Constraints(pairs, signs[block], bounds[block], duals[block], gamma)
            sweep(np.pad(gram, (0, 1))[None], constraints, ctx)
            changes = signs[block] * (duals[block] - before[block])
            if len(active := np.flatnonzero(changes)):
                moved, changes = moved[active], changes[active, None]
                system = np.eye(len(active)) + changes * gram[np.ix_(active, active)]
                metric -= moved.T @ np.linalg.solve(system, changes * moved)  # Woodbury
        metric = (metric + metric.T) / 2
        scale = np.linalg.norm(duals) + np.linalg.norm(before)
        if np.abs(duals - before).sum() <= tolerance * scale:
            break
    return metric
