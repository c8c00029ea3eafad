"""One sweep of Algorithm 1's cyclic Bregman projections, on M_r = K_r B_r K_r.

A constraint (i, j) has v = e_i - e_j, w = M v and distance p = v'w, and its projection adds
gain w w' to M. Here up to `_BLOCK` such updates wait, and are then made by one triangular solve
and two syrk calls. Meanwhile a constraint's true distance follows from its couplings with the
waiting ones, so the iterates are those of the literal algorithm. Only upper triangles are kept.
"""

import numpy as np

from herml_protocols.hookspecs import Floats, Indices

from .blas import solve_lower, syrk
from .jit import compiled

_BLOCK = 64


@compiled()
def _step(distances: Floats, bound: float, gamma: float) -> float:
    """The t in (-gamma/b, 1/max p) with mean_r p_r/(1 - t p_r) = gamma b/(gamma + t b): Eq. 22.

    Newton's method on the reciprocals of both sides, which are linear for one statistic and
    nearly so for more. It bisects whenever a step would leave the bracket.
    """
    low, high = -gamma / bound, 1.0 / distances.max()
    step = 0.0
    for _ in range(100):
        mean = slope = 0.0
        for distance in distances:
            moved = distance / (1.0 - step * distance)
            mean += moved / len(distances)
            slope += moved * moved / len(distances)
        excess = 1.0 / mean - 1.0 / bound - step / gamma  # falls as the step grows
        newton = step + excess / (slope / (mean * mean) + 1.0 / gamma)
        if abs(excess) <= 1e-14 * (1.0 / mean + 1.0 / bound):
            return newton
        if excess > 0:
            low = step
        else:
            high = step
        step = newton if low < newton < high else 0.5 * (low + high)
    return step


@compiled()
def _coupling(gram: Floats, i: int, j: int, k: int, m: int) -> float:
    """(e_i - e_j)' M (e_k - e_m)."""
    first = gram[min(i, k), max(i, k)] - gram[min(i, m), max(i, m)]
    second = gram[min(j, k), max(j, k)] - gram[min(j, m), max(j, m)]
    return float(first - second)


@compiled()
def _current_distance(
    gram: Floats, waiting: Indices, count: int, gains: Floats, mixing: Floats, scratch: Floats
) -> float:
    """The distance of the pair `waiting[count]` once the `count` updates before it are made.

    Also fills that pair's row of `mixing`, the unit lower triangle T with T W = V' M, where the
    rows of W are the updates' vectors w.
    """
    i, j = waiting[count, 0], waiting[count, 1]
    for earlier in range(count):
        scratch[earlier] = _coupling(gram, i, j, waiting[earlier, 0], waiting[earlier, 1])
    distance = _coupling(gram, i, j, i, j)
    for earlier in range(count):
        coupling = scratch[earlier]  # now v'w of that update
        distance += gains[earlier] * coupling * coupling
        mixing[count, earlier] = -gains[earlier] * coupling
        for later in range(earlier + 1, count):
            scratch[later] -= mixing[later, earlier] * coupling
    mixing[count, count] = 1.0
    return max(distance, 0.0)


@compiled()
def _make_updates(
    gram: Floats, waiting: Indices, gains: Floats, mixing: Floats, work: Floats
) -> None:
    """M += sum of gain w w' over the waiting updates."""
    count, size = len(waiting), len(gram)
    vectors, by_sign = work[0, :count], work[1, :count]
    for update in range(count):
        i, j = waiting[update, 0], waiting[update, 1]
        for k in range(size):
            vectors[update, k] = gram[min(i, k), max(i, k)] - gram[min(j, k), max(j, k)]
    solve_lower(mixing[:count, :count], vectors)

    n_positive = n_negative = 0
    for update in range(count):
        if gains[update] > 0:
            row = n_positive
            n_positive += 1
        else:
            n_negative += 1
            row = count - n_negative
        scale = np.sqrt(abs(gains[update]))
        for k in range(size):
            by_sign[row, k] = scale * vectors[update, k]
    syrk(1.0, by_sign[:n_positive], True, 1.0, gram)
    syrk(-1.0, by_sign[n_positive:], True, 1.0, gram)


@compiled()
def sweep(
    grams: Floats, pairs: Indices, signs: Floats, bounds: Floats, duals: Floats, gamma: float
) -> None:
    """Project on each constraint in turn, changing `grams`, `bounds` and `duals` in place."""
    n_statistics, size, _ = grams.shape
    waiting = np.empty((_BLOCK, 2), dtype=np.intp)
    gains = np.empty((n_statistics, _BLOCK))
    mixing = np.zeros((n_statistics, _BLOCK, _BLOCK))
    distances = np.empty(n_statistics)
    scratch = np.empty(_BLOCK)
    work = np.empty((2, _BLOCK, size))
    count = int(np.intp(0))  # not a literal, for which Numba would compile the callees again
    for index in range(len(pairs)):
        waiting[count, 0], waiting[count, 1] = pairs[index, 0], pairs[index, 1]
        for r in range(n_statistics):
            distances[r] = _current_distance(grams[r], waiting, count, gains[r], mixing[r], scratch)
        sign, bound = signs[index], bounds[index]
        mean = distances.sum() / n_statistics
        # A constraint that holds, and has no earlier push to take back, needs no update.
        if mean > 0 and (duals[index] > 0 or sign * (mean - bound) > 0):
            released = min(duals[index], sign * _step(distances, bound, gamma))  # Eq. 24
            duals[index] -= released
            step = sign * released
            bounds[index] = gamma * bound / (gamma + step * bound)  # Eq. 21b
            for r in range(n_statistics):
                gains[r, count] = step / (1.0 - step * distances[r])  # Eq. 21a
            count += 1
        if count == _BLOCK or (count > 0 and index == len(pairs) - 1):
            for r in range(n_statistics):
                _make_updates(grams[r], waiting[:count], gains[r], mixing[r], work)
            count = 0
