import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg.blas import dsymv, dsyr
from threadpoolctl import threadpool_limits

import oracles
from herml_plugin import learn_metric, set_kernels
from herml_plugin._numerics.projection import _step


@pytest.mark.parametrize(
    ("shape", "target"),
    [pytest.param((141, 160, 400), 5, id="ytc"), pytest.param((24, 100, 1280), 25, id="cox")],
)
def test_set_kernels_against_dense_numpy(shape, target, race, tiny):
    sets = np.random.default_rng(0).random([size // 10 for size in shape] if tiny else shape)
    ours, dense = race(lambda: set_kernels(sets), lambda: oracles.dense_kernels(sets), target)
    assert_allclose(ours, dense, rtol=1e-8)


def rank_one_sweep(kernels, pairs, same, bounds):
    """One sweep on B itself, by BLAS's symmetric routines and with our compiled root finder."""
    metrics = [np.eye(len(kernel), order="F") for kernel in kernels]
    duals = np.zeros(len(pairs))
    with threadpool_limits(1):
        for index, (i, j) in enumerate(pairs):
            differences = kernels[:, i] - kernels[:, j]
            moved = [dsymv(1.0, b, v) for b, v in zip(metrics, differences, strict=True)]
            distances = np.einsum("rn,rn->r", differences, moved)
            step = _step(distances, bounds[index], 1.0)
            if (step < 0) == same[index]:
                duals[index] = abs(step)
                for metric, w, distance in zip(metrics, moved, distances, strict=True):
                    dsyr(step / (1 - step * distance), w, a=metric, overwrite_a=True)
    return duals


@pytest.mark.filterwarnings("ignore:Metric learning had not settled")
def test_one_sweep_against_rank_one_updates(race, tiny):
    n_sets = 30 if tiny else 900
    random = np.random.default_rng(0)
    features = random.normal(size=(3, n_sets, n_sets))
    kernels = features @ features.transpose(0, 2, 1) / (2 * n_sets)
    grams = kernels @ kernels  # squared distances are near 1
    first = random.integers(n_sets, size=5 * n_sets)
    pairs = np.column_stack([first, (first + random.integers(1, n_sets, len(first))) % n_sets])
    same = random.random(len(pairs)) < 0.2
    bounds = np.where(same, 0.5, 1.5)
    ours, literal = race(
        lambda: learn_metric(grams, pairs, same, bounds, max_sweeps=1).duals,
        lambda: rank_one_sweep(kernels, pairs, same, bounds),
        target=8,
        rounds=7,
    )
    assert np.mean(ours > 0) > 0.5  # most constraints needed an update
    assert_allclose(ours, literal, atol=1e-8)
