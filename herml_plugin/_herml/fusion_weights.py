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
        others = np.ones_like(fold.same)
        if fold.columns is None:
            np.fill_diagonal(others, False)
        mates = fold.same & others
        asked = mates.any(axis=1)
        cases.append((np.ascontiguousarray(parts[:, asked]), others[asked], mates[asked]))
    n_rows = sum(len(mates) for _, _, mates in cases)

    def loss(weights: Floats) -> tuple[float, Floats]:
        value, gradient = 0.0, np.zeros_like(weights)
        for parts, others, mates in cases:
            scores = np.tensordot(weights, parts, 1)
            log_all, among_all = _softmax(np.where(others, scores, -np.inf))
            log_mates, among_mates = _softmax(np.where(mates, scores, -np.inf))
            value += float(np.sum(log_all - log_mates))
            gradient += np.tensordot(parts, among_all - among_mates, 2)
        return value / n_rows, gradient / n_rows

    return loss


def _softmax(scores: Floats) -> tuple[Floats, Floats]:
    """Each row's log-sum-exp, and its softmax."""
    peaks = scores.max(axis=1, keepdims=True)
    powers = np.exp(scores - peaks)
    totals = powers.sum(axis=1, keepdims=True)
    return peaks + np.log(totals), powers / totals


def _pair_loss(folds: Sequence[InnerFold], cosines: Sequence[Floats]) -> Loss:
    """The logistic loss of the listed pairs, with both kinds weighing the same."""
    same = np.concatenate([fold.same for fold in folds])
    signed = np.vstack([np.hstack(cosines), np.ones(len(same))]) * np.where(same, 1.0, -1.0)
    shares = 0.5 / np.where(same, same.sum(), (~same).sum())

    def loss(parameters: Floats) -> tuple[float, Floats]:
        margins = parameters @ signed
        return float(shares @ np.logaddexp(0, -margins)), -signed @ (shares * expit(-margins))

    return loss
