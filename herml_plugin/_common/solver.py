"""Algorithm 1: LogDet metric learning over several kernels, by cyclic Bregman projection."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices, Mask, warn

from .._numerics.blas import mirror_upper
from .._numerics.primal import sweep_metrics
from .._numerics.projection import Constraints, sweep

# Full convergence can take hundreds of sweeps and gains little, so only a large change is news.
_WORRYING_CHANGE = 0.1


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """The result of `learn_metric`."""

    duals: Floats
    """One non-negative dual for each pair given; 0 for a pair that was dropped."""
    grams: Floats
    """The learned K_r B_r K_r, shape (R, N, N)."""
    n_sweeps: int
    converged: bool
    last_change: float
    """How much the last sweep changed the duals (L1, relative)."""
    changes: Sequence[float] = ()
    """The same, for every sweep."""


class Progress(NamedTuple):
    """As `LearnedMetric`, without the grams."""

    duals: Floats
    n_sweeps: int
    converged: bool
    last_change: float
    changes: Sequence[float]


@dataclass(frozen=True)
class Solver:
    gamma: float
    max_sweeps: int
    tol: float

    def solve(
        self, grams: Floats, pairs: Indices, same: Mask, bounds: Floats, ctx: Context
    ) -> LearnedMetric:
        """Run the sweeps, passing over pairs that no metric can move."""
        movable = ~coincide(grams, pairs[:, 0], pairs[:, 1])
        grams = np.array(grams, dtype=np.float64, order="C")
        done = self._run(partial(sweep, grams), pairs[movable], same[movable], bounds[movable], ctx)
        for gram in grams:
            mirror_upper(gram)
        duals = np.zeros(len(movable))
        duals[movable] = done.duals
        return LearnedMetric(duals, grams, *done[1:])

    def solve_in_coordinates(
        self, points: Sequence[Floats], pairs: Indices, same: Mask, bounds: Floats, ctx: Context
    ) -> Progress:
        """The iterates of `solve` on the points' Gram matrices, which are never formed."""
        metrics = [np.eye(each.shape[1]) for each in points]
        return self._run(partial(sweep_metrics, points, metrics), pairs, same, bounds.copy(), ctx)

    def _run(
        self,
        one_sweep: Callable[[Constraints, Context], None],
        pairs: Indices,
        same: Mask,
        bounds: Floats,
        ctx: Context,
    ) -> Progress:
        duals = np.zeros(len(pairs))
        constraints = Constraints(pairs, np.where(same, 1.0, -1.0), bounds, duals, self.gamma)
        changes, change, converged = list[float](), 0.0, False
        while len(changes) < self.max_sweeps and not converged:
            before = duals.copy()
            one_sweep(constraints, ctx)
            moved = np.abs(duals - before).sum()
            change = float(moved / max(duals.sum(), before.sum())) if moved else 0.0
            changes.append(change)
            converged = change < self.tol or change == 0
        return Progress(duals, len(changes), converged, change, changes)


def coincide(grams: Floats, first: Indices, second: Indices) -> Mask:
    """Whether the sets are at distance zero, to rounding, under every kernel. Indices broadcast."""
    together: Mask = np.ones(np.broadcast(first, second).shape, dtype=bool)
    for gram in grams:
        lengths = gram[first, first] + gram[second, second]
        together &= lengths - 2 * gram[first, second] <= 1e-12 * lengths
    return together


def convergence(result: LearnedMetric | Progress) -> dict[str, Sequence[float]]:
    """As `Metric.curves`."""
    return {"change in the duals, by sweep": result.changes}


def warn_if_unsettled(result: LearnedMetric | Progress) -> None:
    if not result.converged and result.last_change > _WORRYING_CHANGE:
        warn(
            f"Metric learning had not settled after {result.n_sweeps} sweep(s): the last changed "
            f"the duals by {result.last_change:.0%}. Raise max_sweeps."
        )


def warn_of_conflicts(grams: Floats, different: Indices, names: Sequence[str]) -> None:
    """Name any identical sets among these pairs of different people."""
    pairs = different[coincide(grams, different[:, 0], different[:, 1])]
    if len(pairs):
        more = f", as are {len(pairs) - 1} more pair(s)" if len(pairs) > 1 else ""
        warn(
            f"Sets {names[pairs[0, 0]]} and {names[pairs[0, 1]]} are identical but marked as "
            f"different people{more}. No metric can part them, so the constraint is dropped."
        )
