"""Expectation-maximisation for a small Gaussian mixture in a few dimensions."""

import numpy as np

from herml_protocols.hookspecs import Floats

from .blas import eigh, room_for_eigh
from .jit import compiled

_MAX_ROUNDS = 100
_TOLERANCE = 1e-5  # gain in log-likelihood for each point


@compiled()
def _log_densities(points: Floats, shares: Floats, ridge: float, out: Floats) -> None:
    """Fit one component to its shares of the points; write log(weight x density) at each."""
    n_points, dimension = points.shape
    total = shares.sum() + 1e-300
    mean = np.zeros(dimension)
    for point in range(n_points):
        for a in range(dimension):
            mean[a] += shares[point] * points[point, a] / total
    axes = np.zeros((dimension, dimension))
    for point in range(n_points):
        for a in range(dimension):
            for b in range(a, dimension):
                product = (points[point, a] - mean[a]) * (points[point, b] - mean[b])
                axes[a, b] += shares[point] * product / total
    variances, work, integers = room_for_eigh(len(axes))
    eigh(axes, variances, work, integers)

    out[:] = np.log(total / n_points)
    for a in range(dimension):
        variance = variances[a] + ridge
        normaliser = np.log(2 * np.pi * variance)
        for point in range(n_points):
            offset = 0.0
            for b in range(dimension):
                offset += axes[a, b] * (points[point, b] - mean[b])
            out[point] -= 0.5 * (normaliser + offset * offset / variance)


@compiled()
def fit_mixture(points: Floats, shares: Floats, ridge: float) -> float:
    """Refine `shares`, (components, points), in place. Gives the log-likelihood reached."""
    n_components, n_points = shares.shape
    logs = np.empty_like(shares)
    likelihood = -np.inf
    for _ in range(_MAX_ROUNDS):
        for component in range(n_components):
            _log_densities(points, shares[component], ridge, logs[component])
        previous, likelihood = likelihood, 0.0
        for point in range(n_points):
            log_total = logs[0, point]
            for component in range(1, n_components):
                log_total = np.logaddexp(log_total, logs[component, point])
            for component in range(n_components):
                shares[component, point] = np.exp(logs[component, point] - log_total)
            likelihood += log_total
        if likelihood - previous < _TOLERANCE * n_points:
            break
    return likelihood
