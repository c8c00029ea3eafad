"""Information-theoretic metric learning on frames (Davis et al., ICML 2007)."""

from functools import cache
from typing import Any

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, Mask, SetModels, Supervision

from .._common.frames import FrameMap, draw_frames, draw_sets, sampled_distances
from .._common.learning import MetricBuilder, TwoStepLearner
from .._common.solver import histogram_bounds
from .._numerics.primal import sweep_metrics
from .._numerics.projection import Constraints

_MOST_PROJECTIONS = 100_000
_TOLERANCE = 0.01


class ItmlLearner(TwoStepLearner):
    metric_type = FrameMap

    def __init__(self, gamma: float, max_constraints: int, **setting: Any) -> None:
        super().__init__(**setting)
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
            metric = project(frames.values, rows, same, np.where(same, *limits), self._gamma, ctx)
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
    points: Floats,
    pairs: Indices,
    same: Mask,
    bounds: Floats,
    gamma: float,
    ctx: Context,
    tolerance: float = _TOLERANCE,
) -> Floats:
    """The metric A, from I, after cyclic projections on the pairs' bounds of (x - y)'A(x - y)."""
    metric, duals = np.eye(points.shape[1]), np.zeros(len(same))
    constraints = Constraints(pairs, np.where(same, 1.0, -1.0), bounds.copy(), duals, gamma)
    for _ in range(_MOST_PROJECTIONS // len(same) + 1):
        before = duals.copy()
        sweep_metrics([points], [metric], constraints, ctx)
        scale = np.linalg.norm(duals) + np.linalg.norm(before)
        if np.abs(duals - before).sum() <= tolerance * scale:
            break
    return metric
