"""Matrix logarithms of a set's covariance and Gaussian, by one eigenproblem no larger than the set.

With orthonormal rows B that span the frames, both logarithms are a multiple of I outside that span:

    log(C + ridge I) = log(ridge) I + B' diag(log1p(variances / ridge)) B
    log P            = shift I + E' core E,    E = [[B, 0], [0, 1]]
"""

import math
import sys

import numpy as np

from herml_protocols.hookspecs import Array, Floats

from .blas import as_matrix, eigh, gemm, room_for_eigh, syrk
from .jit import compiled

# Variances below this share of the trace are rounding noise.
_NOISE = 1e-13
# An axis taken from the Gram matrix is orthogonal to about eps / (its share of the trace).
_WEAK = 1e-6
_LOG_ROUNDING = -36.0
NODE_STEP = 0.5  # between the nodes of `gaussian_coupling`, in log t


def principal_axes(centred: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """Orthonormal rows that span the frames, and the variance along each, largest first.

    The rows are the covariance's eigenvectors and then, at variance 0, the rest of the mean.
    """
    size, dimension = min(centred.shape), centred.shape[1]
    axes, variances = np.empty((size + 1, dimension)), np.zeros(size + 1)
    rank = _covariance_axes(centred, axes, variances, np.empty((size, size)), *room_for_eigh(size))
    axes[rank] = mean
    if rank < dimension and _orthonormalise(axes, rank, np.empty(size)) > _NOISE * abs(mean).max():
        rank += 1
    elif rank == 0:  # all frames are zero; one arbitrary axis spares the callers an empty case
        axes[0, 0], rank = 1.0, 1
    return axes[:rank], variances[:rank]


@compiled(allocates=False)
def _covariance_axes(
    centred: Floats,
    axes: Floats,
    variances: Floats,
    vectors: Floats,
    values: Floats,
    work: Floats,
    integers: Array,
) -> int:
    """Fill the first `axes` and `variances`, and give their number. The rest is room for work."""
    (n_frames, dimension), size = centred.shape, values.shape[0]
    by_gram = n_frames < dimension
    syrk(1.0 / (n_frames - (n_frames > 1)), centred, not by_gram, 0.0, vectors)
    eigh(vectors, values, work, integers)
    rank, trace = 0, 0.0
    for value in values:
        trace += value
    leading = as_matrix(work, size, size) if by_gram else axes
    while rank < n_frames - 1 and rank < size and values[size - 1 - rank] > _NOISE * trace:
        variances[rank] = values[size - 1 - rank]
        scale = 1.0 / math.sqrt((n_frames - 1) * variances[rank]) if by_gram else 1.0
        for column in range(size):
            leading[rank, column] = scale * vectors[size - 1 - rank, column]
        rank += 1
    if by_gram:
        gemm(1.0, leading[:rank], False, centred, False, 0.0, axes[:rank])
        for row in range(rank):
            if variances[row] < _WEAK * trace:
                _orthonormalise(axes, row, work)
    return rank


@compiled(allocates=False)
def _orthonormalise(axes: Floats, row: int, work: Floats) -> float:
    """Make one row a unit vector orthogonal to the rows above. Gives the length that remained."""
    vector, above, overlaps = axes[row : row + 1], axes[:row], as_matrix(work, 1, row)
    for _ in range(2):  # the second pass removes the rounding of the first
        gemm(1.0, vector, False, above, True, 0.0, overlaps)
        gemm(-1.0, overlaps, False, above, False, 1.0, vector)
    squares = 0.0
    for column in range(axes.shape[1]):
        squares += axes[row, column] * axes[row, column]
    length = math.sqrt(squares)
    if length > 0:
        for column in range(axes.shape[1]):
            axes[row, column] /= length
    return length


def gaussian_coupling(mean: Floats, diagonal: Floats) -> tuple[Floats, Floats]:
    """For G = [[D + m m', m], [m', 1]]: the upper block of log G less log D, and the last column.

    This takes one product in place of an eigenproblem. log G is the integral over t > 0 of
    I / (1 + t) - (G + t I)^-1. With u = (D + t I)^-1 m and s = 1 + t (1 + m'u), Sherman-Morrison
    makes the two the integrals of t u u' / s and of u / s. In log t the poles lie pi from the real
    axis, so the trapezoidal rule errs by about exp(-2 pi^2 / step), which is below rounding.
    """
    # The tails are bounded by t |m| / D on the left, and by max(|m|, |m|^2) / t on the right.
    log_length = math.log(max(float(mean @ mean), sys.float_info.min)) / 2
    lowest = math.log(diagonal.min()) - log_length + _LOG_ROUNDING
    t = np.exp(np.arange(lowest, max(log_length, 2 * log_length) - _LOG_ROUNDING, NODE_STEP))
    u = mean[:, None] / (diagonal[:, None] + t)
    root = np.sqrt(NODE_STEP / (1 + t * (1 + mean @ u)))
    u *= t * root
    return u @ u.T, u @ root
