"""One sweep of Algorithm 1's cyclic Bregman projections, on M_r = K_r B_r K_r.

A constraint (i, j) has v = e_i - e_j, w = M v and distance p = v'w, and its projection adds
gain w w' to M. Here up to `_BLOCK` such updates wait, and are then made by one triangular solve
and two syrk calls. Meanwhile a constraint's true distance follows from its couplings with the
waiting ones, so the iterates are those of the literal algorithm. Only upper triangles are kept.
"""

from typing import NamedTuple

import numpy as np

from herml_protocols.hookspecs import Context, Floats, Indices

from .blas import solve_lower, syrk
from .jit import compiled

_BLOCK = 64
_WORTH_A_THREAD = 500  # sets; a smaller block's update is over before a thread has started


class Constraints(NamedTuple):
    pairs: Indices
    signs: Floats  # +1 for a similar pair, -1 for a dissimilar one
    bounds: Floats
    duals: Floats
    gamma: float


@compiled(allocates=False)
def _step(distances: Floats, bound: float, gamma: float) -> float:
    """The t in (-gamma/b, 1/max p) with mean_r p_r/(1 - t p_r) = gamma b/(gamma + t b): Eq. 22.

    Newton's method on the reciprocals of both sides, which are linear for one statistic and
    nearly so for more. It bisects whenever a step would leave the bracket.
    """
    largest = step = 0.0
    for distance in distances:  # `max` and `sum` are slow to compile
        largest = distance if distance > largest else largest
    low, high = -gamma / bound, 1.0 / largest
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


@compiled(allocates=False, inner=True)
def _current_distance(
    gram: Floats, i: int, j: int, vectors: Floats, gains: Floats, mixing: Floats
) -> float:
    """The distance of sets i < j once the waiting updates are made.

    `vectors` holds each waiting constraint's M v, for M as it stands. This also fills the pair's
    row of `mixing`: the unit lower triangle T with T W = `vectors`, where W holds the true w.
    """
    count = len(vectors)
    couplings = mixing[count]
    for earlier in range(count):
        couplings[earlier] = vectors[earlier, i] - vectors[earlier, j]
    distance: float = gram[i, i] + gram[j, j] - 2 * gram[i, j]
    for earlier in range(count):
        coupling = couplings[earlier]  # by now v'w, for that update's true w
        distance += gains[earlier] * coupling * coupling
        couplings[earlier] = -gains[earlier] * coupling
        for later in range(earlier + 1, count):
            couplings[later] -= mixing[later, earlier] * coupling
    couplings[count] = 1.0
    return 0.0 if distance < 0 else distance


@compiled(allocates=False, inner=True)
def _column_difference(gram: Floats, low: int, high: int, out: Floats) -> None:
    """out = M (e_low - e_high), from the upper triangle."""
    for k in range(low):
        out[k] = gram[k, low] - gram[k, high]
    for k in range(low, high):
        out[k] = gram[low, k] - gram[k, high]
    for k in range(high, len(out)):
        out[k] = gram[low, k] - gram[high, k]


@compiled(allocates=False)
def _make_updates(
    gram: Floats, vectors: Floats, gains: Floats, mixing: Floats, by_sign: Floats
) -> None:
    """M += sum of gain w w' over the waiting updates."""
    count = len(vectors)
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
        for k in range(len(gram)):
            by_sign[row, k] = scale * vectors[update, k]
    syrk(1.0, by_sign[:n_positive], True, 1.0, gram)
    syrk(-1.0, by_sign[n_positive:count], True, 1.0, gram)


@compiled(allocates=False)
def _fill_block(
    grams: Floats,
    constraints: Constraints,
    start: int,
    vectors: Floats,
    gains: Floats,
    mixing: Floats,
    distances: Floats,
) -> tuple[int, int]:
    """Project from constraint `start` until a block of updates waits.

    Gives the next constraint, and the number of updates.
    """
    pairs, signs, bounds, duals, gamma = constraints
    count = 0
    for index in range(start, len(pairs)):
        if count == _BLOCK:
            return index, count
        i, j, total = pairs[index, 0], pairs[index, 1], 0.0
        if i > j:
            i, j = j, i
        for r in range(len(grams)):
            distances[r] = _current_distance(
                grams[r], i, j, vectors[r, :count], gains[r], mixing[r]
            )
            total += distances[r]
        sign, bound = signs[index], bounds[index]
        mean = total / len(grams)
        # A constraint that holds, and has no earlier push to take back, needs no update.
        if mean > 0 and (duals[index] > 0 or sign * (mean - bound) > 0):
            wanted = sign * _step(distances, bound, gamma)
            released = wanted if wanted < duals[index] else duals[index]  # Eq. 24
            duals[index] -= released
            step = sign * released
            bounds[index] = gamma * bound / (gamma + step * bound)  # Eq. 21b
            for r in range(len(grams)):
                gains[r, count] = step / (1.0 - step * distances[r])  # Eq. 21a
                _column_difference(grams[r], i, j, vectors[r, count])
            count += 1
    return len(pairs), count


def sweep(grams: Floats, constraints: Constraints, ctx: Context) -> None:
    """Project on each constraint in turn, changing `grams`, the bounds and the duals in place."""
    n_statistics, size, _ = grams.shape
    vectors, by_sign = np.empty((2, n_statistics, _BLOCK, size))
    gains, distances = np.empty((n_statistics, _BLOCK)), np.empty(n_statistics)
    mixing = np.zeros((n_statistics, _BLOCK, _BLOCK))
    start = count = 0

    def update(r: int) -> None:
        _make_updates(grams[r], vectors[r, :count], gains[r], mixing[r], by_sign[r])

    while start < len(constraints.pairs):
        start, count = _fill_block(grams, constraints, start, vectors, gains, mixing, distances)
        if size >= _WORTH_A_THREAD:
            ctx.map_here(update, range(n_statistics))
        else:
            for r in range(n_statistics):
                update(r)
