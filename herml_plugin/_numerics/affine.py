"""Squared distances between affine hulls."""

import numpy as np

from herml_protocols.hookspecs import Floats

from .blas import eigh, gemm, room_for_eigh, syrk
from .jit import compiled
from .packed import Packed, item

# A direction whose squared sine with the other hull is below this lies in both.
_SHARED = 1e-10


@compiled()
def affine_distances(probe: Floats, templates: Packed) -> Floats:
    """A hull's first row is its point nearest the origin, and the rest are orthonormal axes.

    With d = m1 - m2 and T = U1 U2', what the first axes leave of the second has the Gram matrix
    I - T'T and the products c = U2 d - T'U1 d. The distance is |d|^2 - |U1 d|^2 - c'(I - T'T)^+ c.
    """
    distances = np.zeros(len(templates.starts))
    for index in range(len(distances)):
        hull = item(templates, index)
        products = np.empty((len(probe), len(hull)))
        gemm(1.0, probe, False, hull, True, 0.0, products)
        distance = 0.0
        for column in range(probe.shape[1]):
            distance += (probe[0, column] - hull[0, column]) ** 2
        left_over = products[0, 1:].copy()
        for row in range(1, len(probe)):
            distance -= products[row, 0] ** 2
            for axis in range(len(left_over)):
                left_over[axis] += products[row, 1 + axis] * products[row, 0]
        directions = np.eye(len(left_over))
        syrk(-1.0, products[1:, 1:], True, 1.0, directions)
        squared_sines, work, integers = room_for_eigh(len(directions))
        eigh(directions, squared_sines, work, integers)
        for axis, squared_sine in enumerate(squared_sines):
            if squared_sine > _SHARED:
                along = 0.0
                for k in range(len(left_over)):
                    along += directions[axis, k] * left_over[k]
                distance -= along * along / squared_sine
        distances[index] = max(distance, 0.0)
    return distances
