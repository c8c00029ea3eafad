"""Algorithm 1: LogDet metric learning over several kernels, by cyclic Bregman projection."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herml_protocols.hookspecs import Context, Flags, Floats, Indices, warn

from .._numerics.blas import mirror_upper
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


@dataclass(frozen=True)
class Solver:
    gamma: float
    max_sweeps: int
    tol: float

    def solve(
        self, grams: Floats, pairs: Indices, same: Flags, bounds: Floats, ctx: Context
    ) -> LearnedMetric:
        """Run the sweeps, passing over pairs that no metric can move."""
        movable = ~coincide(grams, pairs[:, 0], pairs[:, 1])
        grams = np.array(grams, dtype=np.float64, order="C")
        signs, duals = np.where(same[movable], 1.0, -1.0), np.zeros(movable.sum())
        constraints = Constraints(pairs[movable], signs, bounds[movable], duals, self.gamma)
        n_sweeps, change, converged = 0, 0.0, False
        while n_sweeps < self.max_sweeps and not converged:
            before = duals.copy()
            sweep(grams, constraints, ctx)
            n_sweeps += 1
            moved = np.abs(duals - before).sum()
            change = float(moved / max(duals.sum(), before.sum())) if moved else 0.0
            converged = change < self.tol or change == 0
        for gram in grams:
            mirror_upper(gram)
        all_duals = np.zeros(len(movable))
        all_duals[movable] = duals
        return LearnedMetric(all_duals, grams, n_sweeps, converged, change)


def coincide(grams: Floats, first: Indices, second: Indices) -> Flags:
    """Whether the sets are at distance zero, to rounding, under every kernel. Indices broadcast."""
    together: Flags = np.ones(np.broadcast(first, second).shape, dtype=bool)
    for gram in grams:
        lengths = gram[first, first] + gram[second, second]
        together &= lengths - 2 * gram[first, second] <= 1e-12 * lengths
    return together


def warn_if_unsettled(result: LearnedMetric) -> None:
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
