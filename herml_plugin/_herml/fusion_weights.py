"""The non-negative weights of the parts' cosines that best explain the held-out comparisons."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from herml_protocols.hookspecs import Floats, InnerFold

_START = 3.0
_DECAY = 1e-4

Loss = Callable[[Floats], tuple[float, Floats]]


def fit_weights(
    folds: Sequence[InnerFold], cosines: Sequence[Floats], penalties: Floats | float = 0.0
) -> tuple[float, Floats]:
    """The least loss, and its weights. `cosines[f][p]` is part p on fold f's comparisons.

    `penalties` adds to each weight's quadratic penalty.
    """
    n_parts = len(cosines[0])
    start, bounds = [_START] * n_parts, [(0.0, np.inf)] * n_parts
    if folds[0].pairs is None:
        loss = _neighbour_loss(folds, cosines)
    else:
        loss = _pair_loss(folds, cosines)
        start, bounds = [*start, 0.0], [*bounds, (-np.inf, np.inf)]  # and an intercept

    def objective(parameters: Floats) -> tuple[float, Floats]:
        value, gradient = loss(parameters)
        weights = parameters[:n_parts]
        pull = (_DECAY + penalties) * weights
        gradient[:n_parts] += 2 * pull
        return value + float(pull @ weights), gradient

    result = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds)
    return float(result.fun), result.x[:n_parts]


def _neighbour_loss(folds: Sequence[InnerFold], cosines: Sequence[Floats]) -> Loss:
    """The mean of -log P(a neighbour drawn by the softmax of the scores is the same person)."""
    cases = []
    for fold, parts in zip(folds, cosines, strict=True):
        barred = np.zeros_like(fold.same)
        np.fill_diagonal(barred, fold.columns is None)  # a set and itself
        mates = fold.same & ~barred
        asked = mates.any(axis=1)
        # Each row's mates come first, so that their softmax can leave out the other columns.
        first = np.argsort(~mates[asked], axis=1, kind="stable")[:, : mates.sum(axis=1).max() or 1]
        of_mates = np.take_along_axis(parts[:, asked], first[None], 2)
        padding = ~np.take_along_axis(mates[asked], first, 1)
        cases += [
            (1, np.ascontiguousarray(parts[:, asked]), barred[asked]),
            (-1, of_mates, padding),
        ]
    n_rows = sum(len(barred) for _, _, barred in cases) // 2

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, gradient = 0.0, np.zeros_like(weights)
        for sign, parts, barred in cases:
            scores = np.tensordot(weights, parts, 1)
            scores[barred] = -np.inf
            value += sign * _to_softmax(scores)
            gradient += sign * np.tensordot(parts, scores, 2)
        return value / n_rows, gradient / n_rows

    return loss


def _to_softmax(scores: Floats) -> float:
    """Turn each row into its softmax, and give the total of the rows' log-sum-exps.

    SciPy's two functions would each take the exponentials, which are most of the cost.
    """
    peaks = scores.max(axis=1, keepdims=True)
    scores -= peaks
    totals = np.exp(scores, out=scores).sum(axis=1, keepdims=True)
    scores /= totals
    return float(np.sum(peaks + np.log(totals)))


def _pair_loss(folds: Sequence[InnerFold], cosines: Sequence[Floats]) -> Loss:
    """The logistic loss of the listed pairs, with both kinds weighing the same."""
    same = np.concatenate([fold.same for fold in folds])
    signed = np.vstack([np.hstack(cosines), np.ones(len(same))]) * np.where(same, 1.0, -1.0)
    shares = 0.5 / np.where(same, same.sum(), (~same).sum())

    def loss(parameters: Floats) -> tuple[float, Floats]:
        margins = parameters @ signed
        return float(shares @ np.logaddexp(0, -margins)), -signed @ (shares * expit(-margins))

    return loss
