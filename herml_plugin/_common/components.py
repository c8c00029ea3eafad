"""Which of a set's frames form each component of its Gaussian mixture."""

import numpy as np

from herml_protocols.hookspecs import Floats, Indices

from .._numerics.mixture import fit_mixture

# With full covariances in hundreds of dimensions, MDL would reflect the ridge and not the data.
DIRECTIONS = 3
_FEWEST_FRAMES = 2 * (DIRECTIONS + 1)
_RIDGE = 1e-3


def split_into_components(coordinates: Floats, max_components: int) -> list[Indices]:
    """Groups of frames, by the mixture of minimum description length.

    `coordinates` are the frames along the set's principal axes, largest variance first.
    """
    points = coordinates[:, :DIRECTIONS] - coordinates[:, :DIRECTIONS].mean(axis=0)
    n_frames, dimension = points.shape
    ridge = _RIDGE * points.var(axis=0).mean()
    # Start from equal runs along the first axis. Its sign is set by the skew, so that neither
    # the order of the frames nor the LAPACK build matters.
    first = points[:, 0] * np.copysign(1.0, np.sum(points[:, 0] ** 3))
    places = np.argsort(np.argsort(first, kind="stable"))
    parameters = 1 + dimension + dimension * (dimension + 1) // 2

    best, shortest = [np.arange(n_frames)], np.inf
    for count in range(1, min(max_components, n_frames // _FEWEST_FRAMES) + 1):
        shares = (places * count // n_frames == np.arange(count)[:, None]).astype(float)
        likelihood = fit_mixture(points, shares, ridge)
        length = 0.5 * (count * parameters - 1) * np.log(points.size) - likelihood
        owners = shares.argmax(axis=0)
        groups = [np.flatnonzero(owners == component) for component in range(count)]
        if length < shortest and min(map(len, groups)) >= _FEWEST_FRAMES:
            best, shortest = groups, length
    return best
