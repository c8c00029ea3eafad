"""Sets on which every implementation of the kernels is compared with the dense formulas."""

import numpy as np
from numpy.testing import assert_allclose


def assert_exact(actual, expected, tolerance=1e-8):
    assert actual.shape == expected.shape
    for ours, dense in zip(actual, expected, strict=True):
        assert_allclose(ours, dense, rtol=0, atol=tolerance * np.abs(dense).max())


def random_sets(lengths, dimension, seed=0):
    random = np.random.default_rng(seed)
    return [random.random((length, dimension)) for length in lengths]


def awkward_sets(dimension=30):
    random = np.random.default_rng(1)
    frame, few = random.random(dimension), random.random((3, dimension))
    centred = random.normal(size=(6, dimension))
    fading = np.logspace(0, -9, 20)[:, None] * random.normal(size=(20, dimension))
    return {
        "one frame": frame[None],
        "identical frames": np.tile(frame, (7, 1)),
        "black": np.zeros((4, dimension)),
        "repeated frames": np.tile(few, (5, 1)),
        "more repeated frames than dimensions": np.tile(few, (20, 1)),
        "zero mean": np.vstack([centred, -centred]),
        "mean in the span": np.outer(random.random(9), frame),
        "fading spectrum": frame + random.normal(size=(21, 20)) @ fading,
    }


def clustered_set(sizes, dimension, seed):
    random = np.random.default_rng(seed)
    clusters = [random.normal(random.normal(0, 3, dimension), 0.3, (n, dimension)) for n in sizes]
    return np.vstack(clusters), clusters
