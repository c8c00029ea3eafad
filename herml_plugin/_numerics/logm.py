"""Matrix logarithms of a set's covariance and Gaussian, by eigenproblems no larger than the set.

With orthonormal rows B that span the frames, both logarithms are a multiple of I outside that span:

    log(C + ridge I) = log(ridge) I + B' diag(log1p(variances / ridge)) B
    log P            = shift I + E' core E,    E = [[B, 0], [0, 1]]
"""

import numpy as np

from herml_protocols.hookspecs import Floats

from .blas import eigh, gemm, syrk
from .jit import compiled

# Variances below this share of the trace are rounding noise.
_NOISE = 1e-13
# An axis taken from the Gram matrix is orthogonal to about eps / (its share of the trace).
_WEAK = 1e-6


@compiled()
def _orthonormalise_row(axes: Floats, row: int) -> float:
    """Make one row a unit vector orthogonal to the rows above. Gives the length that remained."""
    vector = axes[row : row + 1]
    overlaps = np.empty((1, row))
    for _ in range(2):  # the second pass removes the rounding of the first
        gemm(1.0, vector, False, axes[:row], True, 0.0, overlaps)
        gemm(-1.0, overlaps, False, axes[:row], False, 1.0, vector)
    squares = 0.0
    for value in axes[row]:
        squares += value * value
    length: float = np.sqrt(squares)
    if length > 0:
        for column in range(axes.shape[1]):
            axes[row, column] /= length
    return length


@compiled()
def principal_axes(centred: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows that span the frames, and the variance along each, largest first.

    The rows are the covariance's eigenvectors and then, at variance 0, the rest of the mean.
    """
    n_frames, dimension = centred.shape
    size = min(n_frames, dimension)
    by_gram = n_frames < dimension
    vectors = np.empty((size, size))
    syrk(1.0 / max(n_frames - 1, 1), centred, not by_gram, 0.0, vectors)
    values = eigh(vectors)
    trace = values.sum()
    rank = 0
    while rank < min(n_frames - 1, dimension) and values[size - 1 - rank] > _NOISE * trace:
        rank += 1

    variances = np.zeros(rank + 1)
    axes = np.zeros((rank + 1, dimension))
    leading = np.empty((rank, size)) if by_gram else axes[:rank]
    for row in range(rank):
        variances[row] = values[size - 1 - row]
        scale = 1.0 / np.sqrt((n_frames - 1) * variances[row]) if by_gram else 1.0
        for column in range(size):
            leading[row, column] = scale * vectors[size - 1 - row, column]
    if by_gram:
        gemm(1.0, leading, False, centred, False, 0.0, axes[:rank])
        for row in range(rank):
            if variances[row] < _WEAK * trace:
                _orthonormalise_row(axes, row)

    largest = 0.0
    for column in range(dimension):
        axes[rank, column] = mean[column]
        largest = max(largest, abs(mean[column]))
    if rank < dimension and _orthonormalise_row(axes, rank) > _NOISE * largest:
        rank += 1
    elif rank == 0:  # all frames are zero; one arbitrary axis spares the callers an empty case
        axes[0, 0] = 1.0
        rank = 1
    return axes[:rank], variances[:rank]


@compiled()
def gaussian_log(
    covariance: Floats, mean: Floats, ridge: float, log_det: float, dimension: int
) -> tuple[float, Floats]:
    """The shift and core of Eq. 8's log P, from moments in the coordinates of the axes.

    `covariance` includes the ridge, and `log_det` is its log-determinant in those coordinates.
    """
    rank = len(mean)
    vectors = np.empty((rank + 1, rank + 1))  # G = [[C + m m', m], [m', 1]]
    for row in range(rank):
        for column in range(row, rank):
            vectors[row, column] = covariance[row, column] + mean[row] * mean[column]
        vectors[row, rank] = mean[row]
    vectors[rank, rank] = 1.0
    values = eigh(vectors)

    # By interlacing, only the first eigenvalue is below the ridge. It drowns in rounding when the
    # mean is long, so take it from det G = det C.
    log_ridge = np.log(ridge)
    log_det -= rank * log_ridge
    weights = np.empty(rank + 1)
    weights[0] = log_det - log_ridge
    for row in range(1, rank + 1):
        weights[row] = np.log(max(values[row] / ridge, 1.0))
        weights[0] -= weights[row]

    weighted = np.empty_like(vectors)
    for row in range(rank + 1):
        for column in range(rank + 1):
            weighted[row, column] = weights[row] * vectors[row, column]
    core = np.empty_like(vectors)
    gemm(1.0, vectors, True, weighted, False, 0.0, core)
    # log P = log G - logdet(C) / (d + 1) I, with C now taken in all d dimensions.
    return (log_ridge - log_det) / (dimension + 1), core
