"""HERML's two computations as plain functions, with their input checked."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from herml_protocols.hookspecs import (
    Floats,
    HermlError,
    LocalContext,
    Mask,
    Sets,
    Supervision,
    single_threaded_blas,
)

from ._common.catalogue import GAMMA, GAUSSIAN, MAX_SWEEPS, TOL
from ._common.solver import LearnedMetric, Solver, warn_if_unsettled, warn_of_conflicts


@single_threaded_blas()
def set_kernels(
    sets: Iterable[ArrayLike],
    other: Iterable[ArrayLike] | None = None,
    ridge: float = 1e-3,
    *,
    precision: str = "float64",
    device: str = "cpu",
) -> Floats:
    """The mean, covariance and Gaussian kernels: Eqs. 9, 11 and 14 of Huang et al. (2015).

    They are m1'm2, tr(log C1 log C2) and tr(log P1 log P2), unscaled, with one Gaussian a set.

    Args:
        sets: N arrays of shape (n_frames, d), of any lengths. uint8 is divided by 255.
        other: M more sets, for the columns. By default, `sets` again.
        ridge: C has max(ridge tr(C), 1e-6 |m|^2, 1e-12) added to its diagonal.
        precision: "float32" assembles many sets' log kernels faster, to about six digits.
        device: "cuda" computes the logarithms and their kernels on a GPU, through PyTorch.

    Returns:
        An array of shape (3, N, M).

    >>> sets = np.random.default_rng(0).random((4, 10, 20))
    >>> set_kernels(sets, sets[:2]).shape
    (3, 4, 2)
    """
    ctx, modeler = LocalContext(device=device), GAUSSIAN.create(ridge=ridge, precision=precision)
    sets = Sets(sets)
    rows = modeler.model(sets, ctx)
    columns = rows if other is None else modeler.model(Sets(other).on_scale(sets.scale), ctx)
    return rows.kernels(columns, ctx)


@single_threaded_blas()
def learn_metric(
    grams: ArrayLike,
    pairs: ArrayLike,
    same: ArrayLike,
    bounds: ArrayLike,
    gamma: float = 1.0,
    max_sweeps: int = 30,
    tol: float = 1e-3,
) -> LearnedMetric:
    """Algorithm 1 of Huang et al. (2015): one LogDet metric for each kernel, learned jointly.

    Args:
        grams: (R, N, N), with grams[r] = K_r B0 K_r. They are not changed.
        pairs: (P, 2) positions of sets. The constraints run in this order.
        same: (P,) whether each pair shows one person.
        bounds: (P,) positive bounds on the squared distance, averaged over the kernels: upper for
            a same-person pair, lower for another. Or, unless P is 2, just (upper, lower).
        gamma: How firmly the bounds hold.
        max_sweeps: The most passes over the constraints.
        tol: Stop when a pass changes the duals by less than this (L1, relative).

    Returns:
        An object with `duals` (P,), the learned `grams`, `n_sweeps` and `converged`.

    >>> result = learn_metric([np.eye(3)], [[0, 1], [0, 2]], [True, False], [1.0, 3.0])
    >>> result.converged, bool((result.duals > 0).all())
    (True, True)
    """
    solver = Solver(
        float(GAMMA.parse(gamma)), int(MAX_SWEEPS.parse(max_sweeps)), float(TOL.parse(tol))
    )
    grams = _checked_grams(grams)
    listed = Supervision.from_pairs(grams.shape[1], pairs, same)
    assert listed.pairs is not None
    assert listed.same is not None
    bounds = _checked_bounds(bounds, listed.same)
    warn_of_conflicts(grams, listed.pairs[~listed.same], listed.names)
    result = solver.solve(grams, listed.pairs, listed.same, bounds, LocalContext())
    warn_if_unsettled(result)
    return result


def _finite(values: Any, name: str) -> Floats:
    try:
        array = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise HermlError(f"`{name}` must be a regular array of numbers.") from None
    if not np.isfinite(array).all():
        raise HermlError(f"`{name}` holds NaN or infinity.")
    return array


def _checked_grams(values: ArrayLike) -> Floats:
    grams = _finite(values, "grams")
    if grams.ndim != 3 or grams.shape[1] != grams.shape[2] or grams.size == 0:
        raise HermlError(f"`grams` must have shape (R, N, N), not {grams.shape}.")
    for index, gram in enumerate(grams):
        # A full test of definiteness would cost more than a sweep; these two follow from it.
        slack = 1e-6 * np.abs(gram.diagonal()).max()
        if np.abs(gram - gram.T).max() > slack:
            raise HermlError(f"grams[{index}] is not symmetric.")
        if np.any((2 * gram - gram.diagonal()).max(axis=1) > gram.diagonal() + slack):
            raise HermlError(f"grams[{index}] gives negative distances, so it is no Gram matrix.")
    return grams


def _checked_bounds(values: ArrayLike, same: Mask) -> Floats:
    bounds = _finite(values, "bounds")
    if (bounds <= 0).any():
        raise HermlError(
            "Bounds are squared distances, and must be positive for both kinds of pair."
        )
    if bounds.shape == same.shape:
        return bounds
    if bounds.shape == (2,):
        return bounds[np.where(same, 0, 1)]
    raise HermlError(
        f"`bounds` must hold one value for each of the {len(same)} pairs, or (upper, lower); "
        f"its shape is {bounds.shape}."
    )
