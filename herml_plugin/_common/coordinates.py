"""Coordinates for kernel rows, and the metric on them that Algorithm 1's duals give.

K is often singular, so it is never inverted. With coordinates F, F F' = K B0 K, and the Laplacian L
of the signed duals, the learned metric on those coordinates is (I + F' L F)^-1.
"""

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array

from herml_protocols.hookspecs import Floats, Indices

from .._numerics.blas import solve_lower

_RANK_TOLERANCE = 1e-11


def kernel_basis(kernel: Floats) -> Floats:
    """A root of K^-1: it turns kernel rows into coordinates."""
    # By pivoted Cholesky, K[p, p] = R R' for sets p that span all the others.
    tolerance = _RANK_TOLERANCE * kernel.diagonal().max()
    factor, pivots, rank, _ = dpstrf(kernel, tol=tolerance, lower=1)
    inverse = np.eye(rank)
    solve_lower(np.ascontiguousarray(factor[:rank, :rank]), inverse)
    basis = np.zeros((len(kernel), rank))
    basis[pivots[:rank] - 1] = inverse.T
    return basis


def laplacian(pairs: Indices, weights: Floats, size: int) -> csr_array:
    """The sum of weight (e_i - e_j)(e_i - e_j)' over the pairs."""
    i, j = pairs.T
    entries = np.concatenate([weights, weights, -weights, -weights])
    places = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
    return csr_array((entries, places), shape=(size, size))


def learned_basis(basis: Floats, coordinates: Floats, signed_duals: csr_array) -> Floats:
    """The basis under which the learned metric is Euclidean."""
    precision = np.eye(coordinates.shape[1]) + coordinates.T @ (signed_duals @ coordinates)
    matrix = basis.T.copy()
    solve_lower(np.linalg.cholesky(precision), matrix)
    return matrix.T
