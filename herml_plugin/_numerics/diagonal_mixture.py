"""Bouman's CLUSTER with diagonal covariances: EM, merging down, and the order of least MDL.

A mixture is one array with a row for each component: its weight, its mean and its variances.
"""

import numpy as np

from herml_protocols.hookspecs import Floats

from .jit import compiled

_MAX_ROUNDS = 200


@compiled()
def _expect(points: Floats, mixture: Floats, shares: Floats) -> float:
    """Write each component's share of each point, and give the log-likelihood."""
    n_points, dimension = points.shape
    for k, component in enumerate(mixture):
        constant = np.log(component[0])
        for a in range(dimension):
            constant -= 0.5 * np.log(2 * np.pi * component[1 + dimension + a])
        for point in range(n_points):
            squares = 0.0
            for a in range(dimension):
                squares += (points[point, a] - component[1 + a]) ** 2 / component[1 + dimension + a]
            shares[k, point] = constant - 0.5 * squares
    likelihood = 0.0
    for point in range(n_points):
        log_total = shares[0, point]
        for k in range(1, len(mixture)):
            log_total = np.logaddexp(log_total, shares[k, point])
        for k in range(len(mixture)):
            shares[k, point] = np.exp(shares[k, point] - log_total) + 1e-300
        likelihood += log_total
    return likelihood


@compiled()
def _maximise(points: Floats, shares: Floats, floor: float, component: Floats) -> None:
    n_points, dimension = points.shape
    total = shares.sum()
    component[0] = total / n_points
    for a in range(dimension):
        mean = variance = 0.0
        for point in range(n_points):
            mean += shares[point] / total * points[point, a]
        for point in range(n_points):
            variance += shares[point] / total * (points[point, a] - mean) ** 2
        component[1 + a], component[1 + dimension + a] = mean, variance + floor


@compiled()
def _merge(first: Floats, second: Floats, merged: Floats) -> float:
    """Write the component with the moments of both, and give the rise in weighted logdet."""
    dimension = len(first) // 2
    merged[0] = first[0] + second[0]
    p, q, cost = first[0] / merged[0], second[0] / merged[0], 0.0
    for a in range(1, 1 + dimension):
        v = a + dimension
        merged[a] = p * first[a] + q * second[a]
        merged[v] = p * first[v] + q * second[v] + p * q * (first[a] - second[a]) ** 2
        cost += first[0] * np.log(merged[v] / first[v]) + second[0] * np.log(merged[v] / second[v])
    return cost


@compiled()
def _merge_closest(mixture: Floats) -> Floats:
    merged = np.empty(mixture.shape[1])
    least, kept, gone = np.inf, 0, 1
    for b in range(len(mixture)):
        for a in range(b):
            cost = _merge(mixture[a], mixture[b], merged)
            if cost < least:
                least, kept, gone = cost, a, b
    _merge(mixture[kept], mixture[gone], merged)
    for column in range(len(merged)):
        mixture[kept, column] = merged[column]
        mixture[gone, column] = mixture[-1, column]
    return mixture[:-1]


@compiled()
def fit_diagonal_mixture(points: Floats, most_components: int, floor: float) -> Floats:
    """Starts from means at evenly spaced points. `floor` is added to every variance."""
    n_points, dimension = points.shape
    count = min(most_components, n_points)
    mixture, shares = np.empty((count, 1 + 2 * dimension)), np.ones((count, n_points))
    for k in range(count):
        _maximise(points, shares[k], floor, mixture[k])
        mixture[k, 0] = 1.0 / count
        for a in range(dimension):
            mixture[k, 1 + a] = points[k * (n_points - 1) // max(count - 1, 1), a]

    parameters, log_size = 1 + 2 * dimension, np.log(points.size)
    best, shortest = mixture, np.inf
    while True:
        likelihood = _expect(points, mixture, shares)
        for _ in range(_MAX_ROUNDS):
            for k in range(len(mixture)):
                _maximise(points, shares[k], floor, mixture[k])
            previous, likelihood = likelihood, _expect(points, mixture, shares)
            if likelihood - previous <= 0.01 * parameters * log_size:
                break
        length = 0.5 * (len(mixture) * parameters - 1) * log_size - likelihood
        if length <= shortest:
            best, shortest = mixture.copy(), length
        if len(mixture) == 1:
            return best
        mixture = _merge_closest(mixture)
