"""Algorithm 1's sweep on the metrics themselves, for many more sets than coordinates.

A block V of differences is a set of points, each constrained against the origin, so `sweep` can run
on their Gram matrices G = V A V'. Then each A^-1 gains V'DV, for the duals' signed changes D.
"""

from collections.abc import Sequence

import numpy as np

from herml_protocols.hookspecs import Context, Floats

from .blas import gemm
from .projection import Constraints, sweep

_BLOCK = 64
_ZERO = 1e-12  # a squared distance, as a share of its bound
_WORTH_A_THREAD = 300  # coordinates


def sweep_metrics(
    points: Sequence[Floats], metrics: Sequence[Floats], constraints: Constraints, ctx: Context
) -> None:
    """Project on each constraint in turn, changing `metrics`, the bounds and the duals in place.

    `points` holds each statistic's coordinates, with a row for each set.
    """
    pairs, signs, bounds, duals, gamma = constraints
    spread = ctx.map_here if max(map(len, metrics)) >= _WORTH_A_THREAD else map

    def project(block: slice) -> None:
        size = len(pairs[block])
        grams, before = np.zeros((len(metrics), size + 1, size + 1)), duals[block].copy()

        def measure(r: int) -> Floats:
            vectors = points[r][pairs[block, 0]] - points[r][pairs[block, 1]]
            vectors[np.einsum("ij,ij->i", vectors, vectors) < _ZERO * bounds[block]] = 0
            moved: Floats = vectors @ metrics[r]
            grams[r, :size, :size] = moved @ vectors.T
            return moved

        moved = list(spread(measure, range(len(metrics))))
        against_origin = np.column_stack([np.arange(size), np.full(size, size)])
        in_block = Constraints(against_origin, signs[block], bounds[block], duals[block], gamma)
        sweep(grams.copy(), in_block, ctx)
        changes = signs[block] * (duals[block] - before)
        active = np.flatnonzero(changes)

        def update(r: int) -> None:  # by Woodbury's identity
            rows, gains = moved[r][active], np.diag(changes[active])
            system = np.eye(len(active)) + gains @ grams[r][np.ix_(active, active)]
            gemm(-1.0, rows, True, np.linalg.solve(system, gains) @ rows, False, 1.0, metrics[r])

        list(spread(update, range(len(metrics) if len(active) else 0)))

    for start in range(0, len(pairs), _BLOCK):
        project(slice(start, start + _BLOCK))
    for metric in metrics:
        metric[:] = (metric + metric.T) / 2
