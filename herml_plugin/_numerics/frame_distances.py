"""Distances between sets of frames, from the Gram matrix of both sets together.

Each `*_distances` compares one probe with many templates, and all are squared.
"""

from typing import NamedTuple

import numpy as np

from herml_protocols.hookspecs import Floats

from .blas import gemm, solve_positive
from .jit import compiled
from .packed import Packed, item

# Frames whose squared distance is below this share of their squared lengths are duplicates.
_DUPLICATE = 1e-12
_HULL_TOLERANCE = 1e-9
_MOST_HULL_STEPS = 200_000


class FrameSets(NamedTuple):
    frames: Packed
    grams: Packed  # each set's own Gram matrix, flattened


@compiled()
def joint_gram(first: FrameSets, i: int, second: FrameSets, j: int) -> Floats:
    """The Gram matrix of set i's frames, followed by set j's."""
    n, m = first.frames.lengths[i], second.frames.lengths[j]
    gram = np.empty((n + m, n + m))
    gemm(1.0, item(first.frames, i), False, item(second.frames, j), True, 0.0, gram[:n, n:])
    upper, lower = item(first.grams, i), item(second.grams, j)
    for row in range(n):
        for column in range(n):
            gram[row, column] = upper[row * n + column]
    for row in range(m):
        for column in range(n):
            gram[n + row, column] = gram[column, n + row]
        for column in range(m):
            gram[n + row, n + column] = lower[row * m + column]
    return gram


@compiled()
def _discrepancy(gram: Floats, n: int, width: float) -> float:
    """mean Kxx + mean Kyy - 2 mean Kxy under exp(-distance / width). Width 0 takes the median."""
    size = len(gram)
    distances, weights = np.empty(size * size // 2), np.empty(size * size // 2)
    count = 0
    for a in range(size):
        for b in range(a):
            lengths = gram[a, a] + gram[b, b]
            if lengths - 2 * gram[a, b] > _DUPLICATE * lengths:
                distances[count] = lengths - 2 * gram[a, b]
                weights[count] = 2.0 / (n if a < n else n - size) / (n if b < n else n - size)
                count += 1
    if count and width == 0:
        width = np.median(distances[:count])
    # The weights of all pairs sum to 0, so k - 1 serves for k, and duplicates drop out.
    total = 0.0
    for pair in range(count):
        total += weights[pair] * np.expm1(-distances[pair] / width)
    return total


@compiled()
def discrepancy_distances(probe: FrameSets, templates: FrameSets, width: float) -> Floats:
    distances = np.empty(len(templates.frames.starts))
    for j in range(len(distances)):
        gram = joint_gram(probe, 0, templates, j)
        distances[j] = _discrepancy(gram, probe.frames.lengths[0], width)
    return distances


@compiled()
def _best_exchange(
    gram: Floats, slopes: Floats, weights: Floats, members: tuple[int, int], limits: Floats
) -> tuple[int, int, float, float]:
    """The frames of one set between which to move weight, their slopes' gap, and the gain."""
    low, high = limits[0], limits[1]
    taker = -1
    for k in range(members[0], members[1]):
        if weights[k] < high and (taker < 0 or slopes[k] < slopes[taker]):
            taker = k
    giver, best_gap, best_gain = -1, 0.0, 0.0
    for k in range(members[0], members[1] if taker >= 0 else 0):
        gap = slopes[k] - slopes[taker]
        if weights[k] > low and gap > limits[2]:
            gain = gap * gap / max(gram[k, k] + gram[taker, taker] - 2 * gram[k, taker], limits[2])
            if gain > best_gain:
                giver, best_gap, best_gain = k, gap, gain
    return taker, giver, best_gap, best_gain


@compiled()
def _convex_distance(gram: Floats, n: int, cap: float) -> float:
    """min |X a - Y b|^2 over convex weights of at most `cap`, by sequential minimal optimisation.

    The second set's weights are held negated, so that the objective is w'Gw.
    """
    size = len(gram)
    weights, slopes = np.empty(size), np.zeros(size)
    spread = 0.0
    for a in range(size):
        weights[a] = 1.0 / (n if a < n else n - size)
        spread = max(
            spread, gram[a, a] + gram[0, 0] - 2 * gram[a, 0], _DUPLICATE * gram[a, a] * 1e3
        )
        for b in range(size):
            slopes[b] += weights[a] * gram[a, b]
    tolerance = _HULL_TOLERANCE * spread
    first_limits = np.array([0.0, max(cap, 1.0 / n), tolerance])
    second_limits = np.array([-max(cap, 1.0 / (size - n)), 0.0, tolerance])
    for _ in range(_MOST_HULL_STEPS):
        in_first = _best_exchange(gram, slopes, weights, (0, n), first_limits)
        in_second = _best_exchange(gram, slopes, weights, (n, size), second_limits)
        taker, giver, gap, gain = in_first if in_first[3] >= in_second[3] else in_second
        if gain == 0:
            break
        limits = first_limits if taker < n else second_limits
        step = min(gain / gap, limits[1] - weights[taker], weights[giver] - limits[0])
        weights[taker] += step
        weights[giver] -= step
        for k in range(size):
            slopes[k] += step * (gram[taker, k] - gram[giver, k])
    distance = 0.0
    for k in range(size):
        distance += weights[k] * slopes[k]
    return max(distance, 0.0)


@compiled()
def convex_distances(probe: FrameSets, templates: FrameSets, cap: float) -> Floats:
    distances = np.empty(len(templates.frames.starts))
    for j in range(len(distances)):
        gram = joint_gram(probe, 0, templates, j)
        distances[j] = _convex_distance(gram, probe.frames.lengths[0], cap)
    return distances


@compiled()
def regularised_weights(gram: Floats, n: int, l1: float, l2: float) -> Floats:
    """[a, -b] at the least |X a - Y b|^2 + (sum a - 1)^2 + (sum b - 1)^2 + l1 |a|^2 + l2 |b|^2."""
    system, weights = gram.copy(), np.empty(len(gram))
    for a in range(len(gram)):
        weights[a] = 1.0 if a < n else -1.0
        system[a, a] += l1 if a < n else l2
        for b in range(len(gram)):
            system[a, b] += (a < n) == (b < n)
    solve_positive(system, weights)
    return weights


@compiled()
def regularised_distances(probe: FrameSets, templates: FrameSets, l1: float, l2: float) -> Floats:
    distances = np.zeros(len(templates.frames.starts))
    for j in range(len(distances)):
        gram = joint_gram(probe, 0, templates, j)
        weights = regularised_weights(gram, probe.frames.lengths[0], l1, l2)
        for a in range(len(gram)):
            for b in range(len(gram)):
                distances[j] += weights[a] * gram[a, b] * weights[b]
    return distances
